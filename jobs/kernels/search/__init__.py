"""Nearest neighbours and duplicates."""
