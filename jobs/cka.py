"""Linear centred kernel alignment (Kornblith et al., 2019)."""

from embedgeom.jobs import moments
from embedgeom.jobs.job import Job, Outcome
from embedgeom.jobs.kernels.moments import KernelSums, cka
from embedgeom.jobs.moments import Moments
from embedgeom.jobs.spaces import Pair
from embedgeom.jobs.steps import Context, Step, step
from embedgeom.schemas.tables import measure


def of(pair: Pair) -> Step:
    pair.require("vectors", units=3)
    a, b = pair.a, pair.b
    return _align(moments.between(a, b), moments.between(a, a), moments.between(b, b), pair.n)


@step("cka", version=1)
def _align(context: Context, ab: Moments, aa: Moments, bb: Moments, n: int) -> Outcome:
    cross, own_a, own_b = (
        KernelSums(each.products, each.diagonals, each.trace_a, each.trace_b)
        for each in (ab, aa, bb)
    )
    return Outcome(
        {
            "cka": cka(cross, own_a, own_b, n, debiased=False),
            "cka_debiased": cka(cross, own_a, own_b, n, debiased=True),
        }
    )


JOB = Job(
    "cka",
    "How alike two spaces' inner products are.",
    columns={
        "pairs": {
            "cka": measure("Linear centred kernel alignment, from 0 to 1."),
            "cka_debiased": measure("CKA from unbiased HSIC: near 0 for unrelated spaces."),
        }
    },
    pair=of,
)
