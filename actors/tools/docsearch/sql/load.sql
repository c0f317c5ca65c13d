SELECT file, place, heading, text, terms, vector
FROM chunks LEFT JOIN vectors USING (key)
ORDER BY vector IS NULL, file, number;
