"""Loading and checking a study."""
