"""Jobs that compare two spaces."""
