agents:
  blocker: {kind: python, entry: "stalling_agents:run_blocker"}
  plain_blocker: {kind: python, entry: "stalling_agents:run_plain_blocker"}
  forker: {kind: python, entry: "stalling_agents:run_forker"}
  plain_forker: {kind: python, entry: "stalling_agents:run_plain_forker"}
  sleeping_importer: {kind: python, entry: "sleeping_import:run"}
  importer: {kind: python, entry: "hanging_import:run"}
