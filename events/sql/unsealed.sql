-- The first head that was signed and is not in the log, or ending that was never signed.
WITH lengths AS (
    SELECT mission, max(seq) AS length,
           max(seq) FILTER (type IN ('MissionCompleted', 'MissionFailed', 'MissionCancelled', 'MissionErased')) AS ending
    FROM log WHERE mission = coalesce(?, mission) GROUP BY mission
)
SELECT sealed.mission, least(sealed.seq, coalesce(length, 0) + 1),
       CASE WHEN length IS NULL THEN 'the mission was sealed, and has been removed'
            WHEN length < sealed.seq THEN 'it was sealed, and has been cut off'
            ELSE 'it or an earlier event differs from what was sealed' END
FROM sealed
ANTI JOIN log ON log.mission = sealed.mission AND log.seq = sealed.seq AND lower(hex(log.hash)) = sealed.hash
LEFT JOIN lengths ON lengths.mission = sealed.mission
UNION ALL
SELECT mission, ending, 'no good signature covers it'
FROM lengths ANTI JOIN sealed ON sealed.mission = lengths.mission AND sealed.seq >= ending
WHERE ending IS NOT NULL
ORDER BY 1, 2 LIMIT 1
