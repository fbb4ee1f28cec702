"""The HTML report and its figures."""

from embedgeom.results import Results


def write_report(results: Results, url: str) -> None:
    """Write the report of these results as one HTML file."""
