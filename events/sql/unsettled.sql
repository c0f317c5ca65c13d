-- The rows of every mission that is live, or that has events which the index has not seen.
WITH wanted AS (
    SELECT id, first FROM heads WHERE live
    UNION ALL
    SELECT mission, coalesce(heads.first, position)
    FROM log LEFT JOIN heads ON id = mission
    WHERE position > $indexed
)
SELECT * FROM log
WHERE position >= (SELECT min(first) FROM wanted) AND mission IN (SELECT id FROM wanted)
