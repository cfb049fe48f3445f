"""Wires up, loads and closes a host."""
