"""Jobs on what the other jobs found: how sure it is, and what it predicts."""
