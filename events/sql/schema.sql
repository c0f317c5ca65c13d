-- Format 1. A new log then takes the same steps up as an old one. docs/log.md has the columns.
CREATE TABLE meta (format INTEGER NOT NULL, indexed BIGINT NOT NULL);
INSERT INTO meta VALUES (1, 0);

CREATE TABLE log (
    position BIGINT, mission VARCHAR, seq INTEGER, time BIGINT, format INTEGER,
    hash BLOB USING COMPRESSION uncompressed,
    type VARCHAR, path VARCHAR, key VARCHAR, ordinal INTEGER, agent VARCHAR, cause INTEGER,
    digest BLOB USING COMPRESSION uncompressed,
    salt BLOB USING COMPRESSION uncompressed,
    payload VARCHAR USING COMPRESSION zstd
);

-- The newest rows of the log, a commit to a line. Committing one column takes half the time.
CREATE TABLE tail (rows VARCHAR USING COMPRESSION uncompressed);

CREATE TABLE content (hash VARCHAR PRIMARY KEY, data BLOB USING COMPRESSION uncompressed, base VARCHAR);

-- Derived from the log up to position meta.indexed.
CREATE TABLE heads (
    id VARCHAR PRIMARY KEY, first BIGINT, last BIGINT, status VARCHAR, live BOOLEAN,
    doubts INTEGER, created BIGINT, started BIGINT, ended BIGINT, agent VARCHAR, results INTEGER
);
