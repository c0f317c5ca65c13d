DELETE FROM files WHERE file IN (SELECT unnest(from_json(?, '["TEXT"]')));
