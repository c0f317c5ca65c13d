-- A row for each write that took effect, or may have. docs/sql.md describes each column.
CREATE TEMP VIEW changes AS
WITH tries AS (
    SELECT calls.*, started.payload->>'origin' AS origin, settled.payload->>'decision' AS decision,
           (started.payload->>'diverged') IS NOT NULL AS diverged,
           failed.payload->>'$.failure.kind' AS failure_kind
    FROM calls
    JOIN (FROM events WHERE type = 'CallStarted') AS started USING (mission, seq)
    LEFT JOIN (FROM events WHERE type = 'CallSettled') AS settled
        ON (settled.mission, settled.key, settled.ordinal) = (calls.mission, call, try)
    LEFT JOIN (FROM events WHERE type = 'CallFailed') AS failed
        ON (failed.mission, failed.key, failed.ordinal) = (calls.mission, call, try)
    WHERE effect != 'read' AND name != 'ask'
), rejected AS (
    -- `ctx.http` returns a 4xx response as its result.
    SELECT mission, cause AS seq FROM exchanges
    JOIN (SELECT mission, seq, cause FROM events WHERE type = 'ExchangeStarted') USING (mission, seq)
    GROUP BY ALL HAVING bool_and(coalesce(status BETWEEN 400 AND 499 OR status IN (307, 308), false))
), judged AS (
    -- A repeat under a new key names the first call as its origin, and is the same write.
    SELECT *, coalesce(max(origin) OVER (PARTITION BY mission, call), call) AS write_id,
           CASE WHEN decision = 'retry' THEN 'disproved'
                WHEN decision = 'result' THEN 'applied'
                WHEN evidence = 'not_applied' THEN 'not_applied'
                WHEN evidence IS NOT NULL THEN 'unknown'
                WHEN effect = 'write' AND failure_kind = 'cancelled' THEN 'not_applied'
                WHEN status != 'completed' THEN 'unknown'
                WHEN name = 'http' AND (mission, seq) IN (SELECT (mission, seq) FROM rejected)
                    THEN 'not_applied'
                ELSE 'applied' END AS outcome
    FROM tries WHERE NOT diverged  -- such a try is a question, and is never sent
)
SELECT mission, seq, step, path, agent, call, name, kind, effect, outcome, started, ended,
       request, request_blob, error
FROM judged WHERE outcome != 'not_applied'
-- A later try, or a person's decision, supersedes an unknown outcome.
QUALIFY outcome = 'applied' OR (outcome = 'unknown' AND seq = max(seq) OVER (PARTITION BY mission, write_id));
