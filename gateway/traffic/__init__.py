"""Exchanges: how they are stored, understood, listed and exported."""
