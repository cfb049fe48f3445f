"""What happens to a segment whose worker is lost."""
