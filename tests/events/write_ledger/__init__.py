"""The property test of the promise that no write is repeated."""
