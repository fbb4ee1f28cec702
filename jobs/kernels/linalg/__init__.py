"""Moments, small dense problems and sparse eigenvalues."""
