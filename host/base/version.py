"""Asking the installed metadata for it would take longer than opening a host should."""

VERSION = "0.3.0"
