"""Language models: their settings, LangChain's classes for them, and the journaled call."""
