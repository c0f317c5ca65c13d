SELECT status, count(*), avg(ended - started) / 1e6 FROM heads WHERE NOT imported GROUP BY status
