"""Building graphs, and paths, flows and communities on them."""
