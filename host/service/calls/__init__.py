"""Tool calls behind a CLI: their steps, the wait for their results, and the person's leave to run one once."""
