"""The A2A face: a task is a mission, and a context is a chat session."""
