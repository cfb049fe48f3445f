"""Serves plugins' `api` calls."""
