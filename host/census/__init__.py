"""The census: its records, their writing and their reading. Nothing here is public but the file's format."""
