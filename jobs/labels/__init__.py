"""Jobs on how one space treats its labels."""
