-- The forks, view calls and later turns of missions that are about to lose their content. They hold copies.
WITH firsts AS (
    SELECT mission, position, coalesce(payload::JSON->>'parent', payload::JSON->>'view_of') AS parent,
           payload::JSON->>'session' AS session,
           mission IN (SELECT mission FROM log WHERE type = 'MissionErased') AS erased
    FROM log WHERE type = 'MissionRegistered' AND payload != '{}'
)
SELECT heir.mission FROM firsts AS heir JOIN firsts AS gone ON heir.parent = gone.mission
WHERE gone.erased AND NOT heir.erased
UNION
SELECT heir.mission FROM firsts AS heir JOIN firsts AS gone USING (session)
WHERE gone.erased AND NOT heir.erased AND heir.position > gone.position
