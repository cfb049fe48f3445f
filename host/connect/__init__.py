"""Connects an agent CLI to the service, checks that connection, and takes it out again."""
