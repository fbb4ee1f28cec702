"""The HTML report and its figures."""

import warnings

from embedgeom.storage.files import write_whole
from embedgeom.tables.results import RunTables


def write_report(results: RunTables, url: str) -> None:
    """Write the report of these results as one HTML file. A fault in it only warns."""
    try:
        from embedgeom.report.page import html

        write_whole(url, html(results).encode())
    except Exception as error:
        message = f"The tables are written, but the report is not: {error!r}. "
        warnings.warn(f"{message}`embedgeom report DIR` tries again.", RuntimeWarning, stacklevel=2)
