-- All events, including those in `tail`, on a read-only connection to a log of any format.
CREATE TEMP VIEW all_events AS
SELECT position, mission, format, lower(hex(hash)) AS hash, type, path, key, payload FROM log
UNION ALL
SELECT r[1]::BIGINT, r[2], r[5]::INTEGER, r[6], r[7], r[8], r[9], r[15]
FROM (SELECT unnest(from_json(split_part(rows, chr(10), 1), '[["VARCHAR"]]')) AS r FROM tail);
