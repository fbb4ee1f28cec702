"""A finished run, as users hold it."""

from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING

from embedgeom.storage.urls import Location, redacted
from embedgeom.tables.results import RunTables

if TYPE_CHECKING:
    from embedgeom.report.data import Data


class Results(RunTables):
    """One run's tables. In a notebook, it shows its report's findings."""

    report_error: str | None = None
    """Why the run that returned these results could not write its report."""

    @property
    def exit_status(self) -> int:
        """As the command's: 1 if a step or the report failed, and otherwise 0."""
        return int(bool(self.failed or self.report_error))

    @property
    def findings(self) -> list[str]:
        """The report's sentences, as text: for each question, its answer and what adds to it."""
        from embedgeom.report.findings import answers

        return [said for answer in answers(self.for_report).values() for said in answer.findings]

    @cached_property
    def for_report(self) -> "Data":
        from embedgeom.report.data import Data

        # Given `self`, it would make a cycle, and a temporary folder would outlive the results.
        return Data(copy(self))

    def __repr__(self) -> str:
        return f"<Results {redacted(self.folder)}: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        from embedgeom.report.page import notebook_html

        return notebook_html(self.for_report)


def open_results(folder: Location) -> Results:
    """The last run published to a results folder, or the run in one of its `runs/ID` folders.

    The results stay that run's, even if another is published to the same folder.

    >>> import tempfile
    >>> import embedgeom
    >>> with tempfile.TemporaryDirectory() as out:
    ...     _ = embedgeom.run({"a": [[1, 0], [0, 1], [1, 1]]}, jobs=["neighbors"], out=out)
    ...     open_results(out).table("spaces").n_items.tolist()
    [3]
    """
    return Results.open(folder)
