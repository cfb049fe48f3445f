"""Reads what people have set: TOML files, manifests, declared events and command hooks."""
