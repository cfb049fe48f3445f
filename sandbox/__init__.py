"""What plugin code may be and touch. Only `hookfold.sandbox.types` is public."""
