-- Who approved what?
SELECT decided, decided_by, decision, name, request, scope FROM approvals
WHERE decision != 'withdrawn' ORDER BY decided;

-- What did each agent cost each day?
SELECT started::DATE AS day, agent,
       sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0)) AS tokens, sum(usd) AS usd,
       countif(usd IS NULL) AS unpriced_requests
FROM exchanges WHERE (model IS NOT NULL OR (kind = 'model' AND status < 300)) AND NOT replayed
  AND NOT imported
GROUP BY ALL ORDER BY day, usd DESC;

-- Which hosts were contacted?
SELECT host, count(*) AS requests, list(DISTINCT agent) AS agents
FROM exchanges WHERE NOT replayed AND host IS NOT NULL GROUP BY host ORDER BY requests DESC;

-- What was changed?
SELECT started, mission, agent, name, outcome, coalesce(request, request_blob) AS request
FROM changes ORDER BY started;

-- Which writes are still in doubt?
SELECT started, mission, name, coalesce(request, request_blob) AS request, error
FROM calls WHERE status = 'in-doubt';

-- Why do steps fail?
SELECT agent, error, count(*) AS times FROM steps WHERE status = 'failed'
GROUP BY ALL ORDER BY times DESC;

-- Which missions cost most?
SELECT mission, title, sum(usd) AS usd, countif(usd IS NULL) AS unpriced_requests
FROM missions JOIN exchanges USING (mission)
WHERE (model IS NOT NULL OR (kind = 'model' AND exchanges.status < 300)) AND NOT replayed
  AND NOT missions.imported
GROUP BY ALL ORDER BY usd DESC LIMIT 10;

-- Which tools are slow, or fail?
SELECT name, count(*) AS calls, quantile_cont(seconds, 0.95) AS p95,
       countif(status = 'failed') AS failed, countif(status IN ('in-doubt', 'settled')) AS unanswered
FROM calls WHERE kind = 'tool' AND NOT held AND NOT reused GROUP BY name ORDER BY p95 DESC;

-- How long do missions wait for people?
SELECT name, median(epoch(decided - asked)) AS seconds, countif(decided IS NULL) AS undecided
FROM approvals WHERE decided_by IS DISTINCT FROM 'the tool''s check' GROUP BY name;

-- Did forks mend their parents?
SELECT parent.mission, parent.status, fork.mission, fork.status
FROM missions AS fork JOIN missions AS parent ON fork.parent = parent.mission;
