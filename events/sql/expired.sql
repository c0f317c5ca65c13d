-- Missions that ended before a time and still have their content, but for one.
SELECT id FROM heads
WHERE ended < ? AND id != ? AND NOT live AND doubts = 0
  AND id IN (SELECT mission FROM log WHERE seq = 1 AND salt != ''::BLOB)
ORDER BY first
