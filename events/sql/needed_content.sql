-- Each piece of content that an event needs, with the first such event.
SELECT first.mission, first.seq, hash, data, base
FROM content RIGHT JOIN (
    SELECT hash, min({mission: mission, seq: seq}) AS first FROM needs GROUP BY hash
) USING (hash)
