-- From format 3. The log identifies the other files of its state directory. The fingerprints are
-- NULL until those files exist, and Log then sets them.
CREATE TABLE state_files (
    log_id VARCHAR NOT NULL, masking_key_fingerprint VARCHAR, signing_key_fingerprint VARCHAR,
    secrets_version BIGINT NOT NULL
);
INSERT INTO state_files VALUES (uuid(), NULL, NULL, 0);
-- The index marks imported missions, which totals leave out.
ALTER TABLE heads ADD COLUMN imported BOOLEAN DEFAULT false;
UPDATE heads SET imported = true WHERE id IN (
    SELECT mission FROM log WHERE type = 'MissionImported'
);
UPDATE meta SET format = 4;
