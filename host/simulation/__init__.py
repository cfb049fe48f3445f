"""Runs recorded traffic through a configuration, and says what would change."""
