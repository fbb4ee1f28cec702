"""Encoders: images, audio and text in, vectors out."""
