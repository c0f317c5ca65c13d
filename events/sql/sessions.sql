-- Each session with its number of turns, its first position and its last time; latest first.
SELECT session, count(*), min(first), max(coalesce(ended, created)) AS latest,
       count(*) OVER (), sum(count(*) + count(*) FILTER (status = 'completed')) OVER ()
FROM heads WHERE session IS NOT NULL
GROUP BY session ORDER BY latest DESC LIMIT ? OFFSET ?
