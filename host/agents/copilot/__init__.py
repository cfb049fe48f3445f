"""GitHub Copilot CLI, which hookfold reaches through a file of command hooks."""
