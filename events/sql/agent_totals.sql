SELECT outcome.agent, count(*), count(*) FILTER (outcome.type = 'StepCompleted'),
       avg(outcome.time - assigned.time) / 1e6
FROM log AS outcome
JOIN log AS assigned ON assigned.mission = outcome.mission AND assigned.seq = outcome.cause
WHERE outcome.type IN ('StepCompleted', 'StepFailed', 'StepCancelled')
  AND assigned.type = 'StepAssigned'
  AND outcome.mission NOT IN (SELECT id FROM heads WHERE imported)
GROUP BY ALL ORDER BY ALL
