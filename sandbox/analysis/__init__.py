"""What the host does to a plugin's source before any of it runs."""
