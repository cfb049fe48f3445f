"""Keeps workers alive and loaded."""
