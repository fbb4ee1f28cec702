"""Jobs on the shape of one space."""
