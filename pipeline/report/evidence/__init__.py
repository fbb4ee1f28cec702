"""The figures and tables that bear out the findings. A module draws one family of jobs."""
