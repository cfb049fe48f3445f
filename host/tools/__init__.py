"""The tool path, and the command hooks of `settings.json`."""
