"""Four analysers examine a folder of Python code side by side, and a fifth agent reports."""
