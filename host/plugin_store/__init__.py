"""Installs plugins, edits the user's file, and remembers which projects are trusted. No plugin code runs here."""
