"""The HTML report and its figures."""

from collections.abc import Mapping

from embedgeom.report import reuse
from embedgeom.report.data import Data
from embedgeom.storage.urls import redacted
from embedgeom.tables.publish import publish_report


def write_report(data: Data, out: str, seals: Mapping[str, str]) -> str | None:
    """Add the report to tables that `out` already shows. Returns what went wrong, if anything.

    `seals` are those of the tables' files.
    """
    try:
        from embedgeom.report.page import html

        mark = reuse.mark(data.results, seals)
        page = html(data, mark, reuse.last_page(data.results, out, mark))
        publish_report(out, data.manifest["id"], page)
    except Exception as error:
        cause = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
        return redacted(
            f"The tables are published, but the report is not. {cause.rstrip('.')}. "
            f"`embedgeom report {out}` tries again."
        )
    return None
