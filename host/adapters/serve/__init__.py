"""The host as a JSON-RPC server."""
