# missionlog run tests.yaml --file ~/src/some-project
# missionlog files ID --out written
mission: Write unit tests with pytest for the code in this folder. Change none of that code.
workflow:
  - {from: start, to: write}
  - {from: write, to: check}
  - {from: check, to: end}
steps:
  write:
    agent: claude
    instructions: Put the tests in tests/. In result.md, list what they leave uncovered.
  check:
    agent: gemini
    instructions: >-
      Read each new test against the code, and mend those that are wrong. In result.md, list your
      changes, and say that the tests have not been run.
