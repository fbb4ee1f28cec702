"""A run's tables: building, publishing, opening, comparing and exporting them."""
