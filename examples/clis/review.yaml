# missionlog run review.yaml --file ~/src/some-project
mission: Review the code in this folder for bugs and security faults. Change none of it.
workflow:
  - {from: start, to: claude}
  - {from: start, to: gemini}
  - {from: claude, to: merge}
  - {from: gemini, to: merge}
  - {from: merge, to: end}
steps:
  merge:
    agent: claude
    instructions: >-
      Two reviewers have reported. Check each finding against the code, and drop those that are
      wrong. List the rest, the worst first, each with its file, its line and who found it.
