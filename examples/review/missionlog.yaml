agents:
  lint:       {kind: python, entry: "analysers:lint", description: Likely bugs (Ruff)}
  security:   {kind: python, entry: "analysers:security", description: Risky calls (Ruff's Bandit rules)}
  complexity: {kind: python, entry: "analysers:complexity", description: Tangled functions (Radon)}
  dead-code:  {kind: python, entry: "analysers:dead_code", description: Unused code (Vulture)}
  reviewer:   {kind: python, entry: "reviewer:review", description: Joins the findings in one report}
