"""Checking, querying, sealing and erasing the log."""
