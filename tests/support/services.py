"""Fixtures that start the real services."""
