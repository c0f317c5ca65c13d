-- Copies the log into `fresh`, less the payloads and salts of erased missions and `left_out`.
BEGIN;
INSERT INTO fresh.log
WITH erased AS (SELECT mission FROM log WHERE type = 'MissionErased')
SELECT * EXCLUDE (gone) REPLACE (if(gone, ''::BLOB, salt) AS salt, if(gone, '{}', payload) AS payload)
FROM (SELECT *, type != 'MissionErased' AND mission IN (FROM erased) AS gone FROM log);
INSERT INTO fresh.content FROM content WHERE hash NOT IN (FROM left_out);
INSERT INTO fresh.seals FROM seals;
INSERT INTO fresh.heads FROM heads;
DELETE FROM fresh.state_files;
INSERT INTO fresh.state_files FROM state_files;
UPDATE fresh.meta SET indexed = (SELECT indexed FROM log.main.meta);
COMMIT;
-- A write-ahead log that was left over would be applied to the wrong file.
CHECKPOINT fresh;
DETACH fresh;
CHECKPOINT;
