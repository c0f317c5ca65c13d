CREATE TABLE files (file TEXT, stamp TEXT, problem TEXT, encoding TEXT);
CREATE TABLE chunks (
    file TEXT, number INTEGER, place TEXT, heading TEXT, text TEXT,
    key TEXT,   -- a hash of the heading and the text
    terms BLOB  -- four bytes each
);
CREATE TABLE vectors (key TEXT, vector BLOB);  -- float32, of length 1
