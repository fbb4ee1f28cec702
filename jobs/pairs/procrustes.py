"""Angular shape distance: how far apart two spaces stay after the best rotation."""

from embedgeom.jobs import moments
from embedgeom.jobs.batches import Call, batched
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.linalg.moments import shape_distance
from embedgeom.jobs.moments import Frame, Moments
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import measure

# A pair with more values than this shares its rows among the workers.
_MOST_VALUES = 2**22


def of(pair: Pair) -> Step | Call:
    pair.require("vectors", units=3)
    narrow, wide = sorted(min(pair.n, each.width or 0) for each in (pair.a, pair.b))
    flops = 10 * narrow**2 * wide
    if pair.n * (narrow + wide) > _MOST_VALUES:
        return _rotate(moments.between(pair.a, pair.b)).costing(flops=flops)
    rotated = _rotate_frames(moments.frame(pair.a), moments.frame(pair.b))
    flops += pair.n * (2 * narrow * wide + moments.VALUE_FLOPS * (narrow + wide))
    return rotated.costing(memory=32 * narrow * wide, flops=flops)


@batched("procrustes", version=1, dense=True)
def _rotate_frames(context: Context, a: Frame, b: Frame) -> Outcome:
    context.use_idle_cores()
    cross, (_, trace_a, trace_b) = moments.sum_products(context, a, b, [slice(0, a.n)])
    return Outcome({"procrustes": shape_distance(cross, trace_a, trace_b)})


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
