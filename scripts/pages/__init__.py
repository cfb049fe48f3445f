"""What the manual takes from the code. Each module has `PAGE`, a path, and `page()`, which returns its text."""
