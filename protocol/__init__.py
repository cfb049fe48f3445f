"""What host and worker agree on: messages, framing, events and plain data. No I/O. Internal."""
