"""Codex, which hookfold reaches through its command hooks."""
