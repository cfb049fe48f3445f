"""Meters steps, and reaches the pipe."""
