"""The commands that turn results into answers: report and rank."""
