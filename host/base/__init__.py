"""The bottom layer of the host: errors, values, and the plumbing that several layers share."""
