-- For each mission that has not ended, the secret handles in its text and its recorded results.
SELECT flatten(list(regexp_extract_all(payload, '\[secret:[0-9a-f]{16}\]')))
FROM all_events
WHERE type IN ('MissionRegistered', 'CallCompleted', 'StepCompleted')
  AND regexp_matches(payload, '\[secret:[0-9a-f]{16}\]')
  AND mission NOT IN (
      SELECT mission FROM all_events
      WHERE type IN ('MissionCompleted', 'MissionFailed', 'MissionCancelled')
  )
GROUP BY mission
