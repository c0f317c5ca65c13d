INSERT INTO chunks BY NAME
SELECT * REPLACE (from_base64(terms) AS terms) FROM (
    SELECT unnest(from_json(?, '[{
        "file": "TEXT", "number": "INTEGER", "place": "TEXT", "heading": "TEXT", "text": "TEXT",
        "key": "TEXT", "terms": "TEXT"
    }]'), recursive := true)
);
