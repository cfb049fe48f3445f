"""What plugin code runs against in a worker."""
