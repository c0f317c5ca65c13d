"""The format 3 fixtures: their agents, their bundles and their generator."""
