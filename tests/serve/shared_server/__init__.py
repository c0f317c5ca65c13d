"""Tests that share one Ray server. As a package, so that it stops before the next one starts."""
