-- From format 2. The index gains what lists show and search.
CREATE TABLE wider (
    id VARCHAR PRIMARY KEY, first BIGINT, last BIGINT, status VARCHAR, live BOOLEAN,
    doubts INTEGER, created BIGINT, started BIGINT, ended BIGINT, agent VARCHAR, results INTEGER,
    session VARCHAR, title VARCHAR, usd DOUBLE, tokens BIGINT
);
INSERT INTO wider
WITH spent AS (
    SELECT mission, sum((payload->>'$.usage.usd')::DOUBLE) AS usd,
           sum(coalesce((payload->>'$.usage.input_tokens')::BIGINT, 0)
               + coalesce((payload->>'$.usage.output_tokens')::BIGINT, 0)) AS tokens
    FROM log WHERE type = 'ExchangeEnded' GROUP BY mission
)
SELECT heads.*, coalesce(log.payload->>'title', ''), coalesce(usd, 0), coalesce(tokens, 0)
FROM heads LEFT JOIN log ON log.position = heads.first LEFT JOIN spent ON spent.mission = heads.id;
DROP TABLE heads;
ALTER TABLE wider RENAME TO heads;
UPDATE meta SET format = 3;
