-- An ask that is made again keeps its path, and counts once.
SELECT min(position) AS first FROM log WHERE agent = ? AND type = 'StepAssigned'
GROUP BY mission, path ORDER BY first DESC
