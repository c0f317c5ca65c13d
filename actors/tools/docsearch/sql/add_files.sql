INSERT INTO files
SELECT given[1], given[2], given[3], given[4]
FROM (SELECT unnest(from_json(?, '[["TEXT"]]')) AS given);
