INSERT INTO vectors
SELECT given[1], from_base64(given[2]) FROM (SELECT unnest(from_json(?, '[["TEXT"]]')) AS given)
WHERE given[1] NOT IN (SELECT key FROM vectors);  -- a cancelled caller may have stored it late
