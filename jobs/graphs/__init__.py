"""Jobs on one space's neighbour graph."""
