-- What users query. docs/sql.md describes each column.
CREATE TEMP VIEW events AS
SELECT mission, seq, make_timestamp(time) AS time, type, nullif(split_part(path, '#', 1), '') AS step,
       path, nullif(agent, '') AS agent, nullif(key, '') AS key, ordinal, nullif(cause, 0) AS cause,
       payload::JSON AS payload, lower(hex(hash)) AS hash
FROM log;

CREATE TEMP VIEW exchanges AS
SELECT a.mission, a.seq, a.time AS started, b.time AS ended, a.step, a.path, a.agent,
       a.payload->>'call' AS call, a.payload->>'kind' AS kind, a.payload->>'method' AS method,
       a.payload->>'url' AS url, regexp_extract(a.payload->>'url', '//(?:[^/@]*@)?([^/?]*)', 1) AS host,
       (b.payload->>'status')::INTEGER AS status, b.payload->>'error' AS error,
       (a.payload->>'$.body.size')::BIGINT AS request_bytes, (b.payload->>'$.body.size')::BIGINT AS response_bytes,
       b.payload->>'$.usage.model' AS model, (b.payload->>'$.usage.input_tokens')::BIGINT AS input_tokens,
       (b.payload->>'$.usage.output_tokens')::BIGINT AS output_tokens, (b.payload->>'$.usage.usd')::DOUBLE AS usd,
       (a.payload->>'replayed') IS NOT NULL AS replayed,
       (b.payload->>'$.usage.estimated') IS NOT NULL AS estimated,
       (b.payload->>'$.usage.model') IS NOT NULL AND (b.payload->>'$.usage.usd') IS NULL AS unpriced,
       a.mission IN (SELECT mission FROM log WHERE type = 'MissionImported') AS imported
FROM (FROM events WHERE type = 'ExchangeStarted') AS a
LEFT JOIN (FROM events WHERE type = 'ExchangeEnded') AS b USING (mission, key);

CREATE TEMP VIEW missions AS
SELECT id AS mission, a.payload->>'title' AS title, status, make_timestamp(created) AS created,
       make_timestamp(ended) AS ended, (ended - started) / 1e6 AS seconds,
       b.payload->>'$.failure.message' AS error, session, a.payload->>'parent' AS parent,
       id IN (SELECT mission FROM log WHERE type = 'MissionErased') AS erased,
       id IN (SELECT mission FROM log WHERE type = 'MissionImported') AS imported
FROM heads
JOIN (FROM events WHERE type = 'MissionRegistered') AS a ON a.mission = id
LEFT JOIN (FROM events WHERE type = 'MissionFailed') AS b ON b.mission = id;

CREATE TEMP VIEW steps AS
SELECT mission, a.step, path, a.agent, contains(path, '/') AS asked,
       coalesce(lower(b.type[5:]), 'running') AS status, a.time AS started, b.time AS ended,
       epoch(b.time - a.time) AS seconds, b.payload->>'$.output.inline' AS output,
       b.payload->>'$.output.blob' AS output_blob, b.payload->>'$.failure.message' AS error,
       (b.payload->>'reused') IS NOT NULL AS reused
FROM (FROM events WHERE type = 'StepAssigned') AS a
LEFT JOIN (FROM events WHERE type IN ('StepCompleted', 'StepFailed', 'StepCancelled')) AS b
    USING (mission, path, ordinal);

CREATE TEMP VIEW calls AS
SELECT mission, a.seq, a.step, a.path, a.agent, key AS call, ordinal AS try, a.payload->>'name' AS name,
       a.payload->>'label' AS label, a.payload->>'kind' AS kind, a.payload->>'effect' AS effect,
       CASE WHEN c.type IS NOT NULL THEN 'settled' WHEN (a.payload->>'diverged') IS NOT NULL THEN 'diverged'
            WHEN b.type = 'CallDoubted' THEN 'in-doubt'
            ELSE coalesce(lower(b.type[5:]), 'open') END AS status,
       a.time AS started, b.time AS ended, epoch(b.time - a.time) AS seconds,
       a.payload->>'$.request.inline' AS request, a.payload->>'$.request.blob' AS request_blob,
       coalesce(c.payload, b.payload)->>'$.result.inline' AS result,
       coalesce(c.payload, b.payload)->>'$.result.blob' AS result_blob,
       coalesce(b.payload->>'$.failure.message', b.payload->>'reason') AS error,
       (a.payload->>'reused') IS NOT NULL AS reused, (a.payload->>'held') IS NOT NULL AS held,
       b.payload->>'evidence' AS evidence
FROM (FROM events WHERE type = 'CallStarted') AS a
LEFT JOIN (FROM events WHERE type IN ('CallCompleted', 'CallFailed', 'CallDoubted')) AS b USING (mission, key, ordinal)
LEFT JOIN (FROM events WHERE type = 'CallSettled') AS c USING (mission, key, ordinal);

CREATE TEMP VIEW approvals AS
SELECT mission, mission || '-' || a.seq AS id, a.step, a.agent,
       CASE WHEN a.type = 'ApprovalRequested' THEN 'approval'
            WHEN (c.payload->>'diverged') IS NULL THEN 'in-doubt' ELSE 'diverged' END AS reason,
       coalesce(a.payload->>'tool', c.payload->>'name') AS name, c.payload->>'$.request.inline' AS request,
       a.time AS asked, b.time AS decided, b.payload->>'decision' AS decision, b.payload->>'scope' AS scope,
       nullif(b.payload->>'reason', '') AS comment, b.payload->>'by' AS decided_by
FROM (FROM events WHERE type IN ('ApprovalRequested', 'CallDoubted')) AS a
JOIN (FROM events WHERE type = 'CallStarted') AS c USING (mission, key, ordinal)
LEFT JOIN (FROM events WHERE type IN ('ApprovalDecided', 'CallSettled')) AS b USING (mission, key, ordinal);
