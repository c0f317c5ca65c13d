agents:
  near: {kind: python, entry: "fleet:whereabouts"}
  far: {kind: python, entry: "fleet:whereabouts", resources: {worker: 0.1}}
  giant: {kind: python, entry: "fleet:whereabouts", resources: {CPU: 16}, replicas: 2}
  payer: {kind: python, entry: "fleet:payer", replicas: 3, concurrency: 8}
  clerk: {kind: python, entry: "fleet:clerk", resources: {worker: 0.1}}
  holder: {kind: python, entry: "fleet:holder", resources: {worker: 0.1}}
  spinner: {kind: python, entry: "fleet:spin_regex", resources: {worker: 0.1}}
  napper: {kind: python, entry: "fleet:napper", replicas: 3, concurrency: 8}
  script: {kind: cli, command: [sh, "{folder}/script.sh"], resources: {worker: 0.1}}
