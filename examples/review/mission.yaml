mission: Review the attached Python code.
workflow:
  - {from: start, to: lint}
  - {from: start, to: security}
  - {from: start, to: complexity}
  - {from: start, to: dead-code}
  - {from: lint, to: reviewer}
  - {from: security, to: reviewer}
  - {from: complexity, to: reviewer}
  - {from: dead-code, to: reviewer}
  - {from: reviewer, to: end}
