# missionlog run critique.yaml --file ~/src/some-project
mission: Write the announcement of this project's next release, in under 300 words.
workflow:
  - {from: start, to: draft}
  - {from: draft, to: critic}
  - {from: critic, to: draft, when: {contains: "VERDICT: REVISE"}, max_visits: 3}
  - {from: critic, to: end, when: otherwise}
steps:
  draft:
    agent: claude
    instructions: Write the text. If the critic has answered, mend your last draft as it says.
  critic:
    agent: gemini
    instructions: >-
      Check each claim of the draft against the code, and say what must change. End with the line
      "VERDICT: GOOD" if nothing must, and otherwise with the word REVISE in place of GOOD.
