# missionlog run logs.yaml --file /var/log/some-service.log
mission: >-
  Analyse the attached logs. Group the errors by cause, with a count, the first and last time and
  one sample line for each. Then say what most likely went wrong, and what to check next.
workflow:
  - {from: start, to: claude}
  - {from: claude, to: end}
budget: {usd: 2, calls: 100}
