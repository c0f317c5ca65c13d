agents:
  shout: {kind: python, entry: "crew:shout"}
  shop: {kind: python, entry: "crew:shop"}
  wire: {kind: python, entry: "crew:wire"}
  hog: {kind: python, entry: "crew:hog"}
  fatal: {kind: python, entry: "crew:fatal"}
  missing: {kind: python, entry: "crew:nothing"}
  poster: {kind: python, entry: "crew:poster", retries: 2}
  bystander: {kind: python, entry: "crew:bystander"}
  native: {kind: python, entry: "crew:native"}
  unanswered: {kind: python, entry: "crew:catch_timeouts"}
