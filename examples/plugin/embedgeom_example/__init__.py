"""An encoder, a reader and a job for embedgeom. The entry points are in pyproject.toml."""
