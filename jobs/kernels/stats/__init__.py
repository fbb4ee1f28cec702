"""Correlations, regressions, error rates and resampling."""
