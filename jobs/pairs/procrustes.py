"""Angular shape distance: how far apart two spaces stay after the best rotation."""

from embedgeom.jobs import moments
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.linalg.moments import shape_distance
from embedgeom.jobs.moments import Moments
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import measure


def of(pair: Pair) -> Step:
    pair.require("vectors", units=3)
    narrow, wide = sorted(min(pair.n, each.width or 0) for each in (pair.a, pair.b))
    return _rotate(moments.between(pair.a, pair.b)).costing(flops=10 * narrow**2 * wide)


@step("procrustes", version=1, dense=True)
def _rotate(context: Context, sums: Moments) -> Outcome:
    context.use_idle_cores()
    cross = context.to_device(sums.cross)
    return Outcome({"procrustes": shape_distance(cross, sums.trace_a, sums.trace_b)})


JOB = Job(
    "procrustes",
    "The angle between two spaces after the best rotation.",
    columns={
        "pairs": {
            "procrustes": measure(
                "Angular shape distance, from 0 to pi / 2.", "a space has no spread"
            )
        }
    },
    pair=of,
)
