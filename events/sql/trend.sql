-- Each figure belongs to the period in which it happened: a mission to its creation, an outcome to
-- its end, and cost to the model's response. Imported missions are left out. Times are microseconds.
WITH own AS (FROM heads WHERE NOT imported),
usage AS (
    SELECT time, payload->'usage' AS usage FROM log
    WHERE type = 'ExchangeEnded' AND time >= $since AND contains(payload, '"usage":{')
      AND mission IN (SELECT id FROM own)
),
facts AS (
    SELECT created AS time, 1 AS missions FROM own WHERE created >= $since
    UNION ALL BY NAME
    SELECT ended AS time, status, ended - started AS duration FROM own WHERE ended >= $since
    UNION ALL BY NAME
    SELECT time, (usage->>'usd')::DOUBLE AS usd,
           (usage->>'input_tokens')::BIGINT + coalesce((usage->>'output_tokens')::BIGINT, 0) AS tokens,
           (usage->>'usd') IS NULL AS unpriced, (usage->>'estimated') IS NOT NULL AS estimated
    FROM usage
)
SELECT time // $period * $period AS start, count(missions),
       count(*) FILTER (status = 'completed'), count(*) FILTER (status = 'failed'),
       avg(duration) FILTER (status = 'completed') / 1e6, coalesce(sum(usd), 0),
       coalesce(sum(tokens), 0), count(*) FILTER (unpriced), count(*) FILTER (estimated)
FROM facts GROUP BY start ORDER BY start
