BEGIN;
INSERT INTO log
SELECT r[1], r[2], r[3], r[4], r[5], unhex(r[6]), r[7], r[8], r[9], r[10], r[11], r[12],
       unhex(r[13]), unhex(r[14]), r[15]
FROM (SELECT unnest(from_json(split_part(rows, chr(10), 1), '[["VARCHAR"]]')) AS r FROM tail);
INSERT INTO seals
SELECT unnest(string_split(rtrim(rows, chr(10)), chr(10))[2:]) FROM tail WHERE suffix(rows, chr(10));
-- Deleted rows would still be written at the next checkpoint.
CREATE OR REPLACE TABLE tail (rows VARCHAR USING COMPRESSION uncompressed);
COMMIT;
