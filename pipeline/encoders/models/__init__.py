"""The built-in encoders, and what loads and runs their models."""
