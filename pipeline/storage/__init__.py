"""Paths and URLs, the store of finished steps, locks and garbage collection."""
