"""Who is who: which columns name and label the rows, and which rows of two tables are one item."""
