"""One module a format. A reader hands over all that it finds, and gives none of it a meaning."""
