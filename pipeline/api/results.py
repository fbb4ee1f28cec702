"""A finished run, as users hold it."""

from embedgeom.storage.urls import Location, redacted
from embedgeom.tables.results import RunTables


class Results(RunTables):
    """One run's tables. In a notebook, it shows its report's findings."""

    def __repr__(self) -> str:
        return f"<Results {redacted(self.folder)}: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        from embedgeom.report.page import notebook_html

        return notebook_html(self)


def open_results(folder: Location) -> Results:
    """The last run published to a results folder, or the run in one of its `runs/ID` folders."""
    return Results.open(folder)
