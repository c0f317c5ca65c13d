"""Runs agents against a recording, in a process that can reach no host."""
