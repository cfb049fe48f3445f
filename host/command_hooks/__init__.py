"""Matches and runs the command hooks of `settings.json` files, and reads their replies."""
