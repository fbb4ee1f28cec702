"""What is what: from a file's contents to vectors, a matrix, triplets or a graph."""
