"""Where the run's time went."""

from collections.abc import Iterator

from embedgeom.report import charts
from embedgeom.report.blocks import Block, Figure
from embedgeom.report.charts import amount, category, layer
from embedgeom.report.data import Data, grouped


def blocks(data: Data) -> Iterator[Block]:
    steps = data.manifest["steps"]
    rows = [
        {"job": job, "seconds": sum(step["seconds"] for step in own)}
        for (job,), own in grouped(steps, "job").items()
    ]
    rows = sorted((row for row in rows if row["seconds"]), key=lambda row: -row["seconds"])
    if rows:
        bars = layer("bar", x=amount("seconds", "seconds, summed over workers"), y=category("job"))
        spec = {"data": charts.values(rows), "width": 480, "height": {"step": 16}, **bars}
        reused = sum(step["status"] == "reused" for step in steps)
        caption = (
            f"The run took {data.manifest['seconds']:,.1f} s, and reused {reused:,} of its "
            f"{len(steps):,} steps."
        )
        yield Figure("time", "Where the time went", caption, spec)
