"""Tries the sandbox on this machine, and reports on plugins without running them, for `audit` and `validate`."""
