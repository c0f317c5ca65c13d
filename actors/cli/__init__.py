"""`kind: cli`: a coding CLI, or any other command, that works in a folder of its own."""
