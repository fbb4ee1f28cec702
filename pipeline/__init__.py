"""Measure and compare the geometry of embedding spaces."""
