"""Maths on arrays. No Dask, files, settings objects or tables."""
