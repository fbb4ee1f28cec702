"""Readers: a user's files in, one `Source` out."""

from embedgeom.ingest.opening import open_source

__all__ = ["open_source"]
