DELETE FROM chunks WHERE file IN (SELECT unnest(from_json(?, '["TEXT"]')));
