"""Claude Code, which hookfold reaches through a mod."""
