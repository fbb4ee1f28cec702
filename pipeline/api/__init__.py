"""What users call. Each function is a thin caller of the stages below it."""
