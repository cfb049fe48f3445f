"""Takes one event down a chain."""
