-- The missions that the views of these missions started, unless they are erased.
SELECT mission FROM log
WHERE seq = 1 AND contains(payload, '"view_of"') AND list_contains(?::VARCHAR[], payload::JSON->>'view_of')
ORDER BY position
