"""Values, errors and primitives."""
