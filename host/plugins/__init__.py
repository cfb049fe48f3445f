"""A plugin as read from disk: its source, its settings and its place in the order."""
