"""Gemini CLI, which hookfold reaches through its command hooks."""
