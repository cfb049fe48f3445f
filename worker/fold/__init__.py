"""Runs a segment's links."""
