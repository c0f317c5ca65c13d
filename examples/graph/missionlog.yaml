# With a model in .env: missionlog run --agent assistant "What is 42 + 58?"
tools:
  samples: {builtin: samples}
agents:
  assistant: {kind: python, entry: "assistant:assistant", tools: [samples]}
