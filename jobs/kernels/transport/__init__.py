"""Optimal transport: exact for Ricci curvature, and entropic for Gromov-Wasserstein."""
