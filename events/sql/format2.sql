-- From format 1. Events stay as they are, and each says which format it has.
ALTER TABLE heads ADD COLUMN session VARCHAR;
CREATE TABLE seals (seal VARCHAR);
UPDATE meta SET format = 2;
