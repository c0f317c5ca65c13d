-- On a copy of the log. In tables, since DuckDB can keep these on disk.
CREATE TABLE needs (mission VARCHAR, seq INTEGER, hash VARCHAR);
CREATE TABLE sealed (mission VARCHAR, seq BIGINT, hash VARCHAR);
