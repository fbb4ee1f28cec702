"""The commands for scheduled runs: diff and gc."""
