"""From opened sources to a graph of steps. Nothing here computes a measure."""
