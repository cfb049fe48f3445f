"""Adapters to agent frameworks. Each needs an extra, and none is imported by `hookfold.host`."""
