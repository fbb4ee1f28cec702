"""One module a job: its settings, what it needs, how it splits and what it writes."""
