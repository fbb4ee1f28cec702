"""Readers: a user's files in, one `Source` out."""
