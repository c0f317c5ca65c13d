-- The latest calls whose keys were made in this installation, and the text that each key digests.
SELECT key, concat_ws(chr(10), mission, path, payload->>'label')
FROM (
    FROM all_events
    WHERE type = 'CallStarted' AND contains(payload, '"label"') AND NOT contains(payload, '[secret')
      AND mission NOT IN (SELECT mission FROM all_events WHERE type = 'MissionImported')
    ORDER BY position DESC LIMIT 20
)
