# missionlog run documentation.yaml --file ~/src/some-project
# missionlog files ID --out written
mission: Document the code in this folder for a developer who is new to it.
workflow:
  - {from: start, to: write}
  - {from: write, to: check}
  - {from: check, to: end}
steps:
  write:
    agent: claude
    instructions: Write docs/overview.md and docs/api.md. In result.md, list what you left out.
  check:
    agent: gemini
    instructions: Correct the pages in docs/ against the code. In result.md, list your corrections.
