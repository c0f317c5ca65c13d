"""Agents that a model drives: `kind: react` and `kind: code`, and the same parts for LangChain."""
