"""Dimension, curvature and compactness."""
