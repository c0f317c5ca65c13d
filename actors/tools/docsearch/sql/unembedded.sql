SELECT key, any_value(concat_ws(chr(10), nullif(heading, ''), text))
FROM chunks ANTI JOIN vectors USING (key)
GROUP BY key
ORDER BY min(file), key;
