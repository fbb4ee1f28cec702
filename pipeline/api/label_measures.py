"""One-call functions for how well a space tells labels apart."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from embedgeom.api import options as typed
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import Measurement, measure


@spelled_out()
def verification(
    x: Any, labels: ArrayLike | None = None, **options: Unpack[typed.VerificationOptions]
) -> Measurement:
    """How well a threshold on the distance tells whether two rows have the same label.

    Gives `verification_eer` with its standard error and threshold, `verification_auc`, `tar_1e2`
    to `tar_1e4`, `min_dcf`, the table `det` and, with `by`, the table `groups`.

    Martin and others (1997), The DET Curve in Assessment of Detection Task Performance.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> labels = np.arange(600) // 6
    >>> x = rng.normal(size=(100, 16))[labels] + 0.5 * rng.normal(size=(600, 16))
    >>> found = verification(x, labels)
    >>> found.n_genuine, round(found.verification_eer, 2)
    (1500, 0.02)
    """
    return measure("verification", {"x": x}, {"labels": labels, **options})


@spelled_out()
def retrieval(
    x: Any, labels: ArrayLike | None = None, **options: Unpack[typed.RetrievalOptions]
) -> Measurement:
    """How well each row finds the others of its label: `rank1`, `map_at_r` and `mean_ap`.

    Each has a standard error. In the table `points`, a low `label_agreement` marks a row whose
    label may be wrong.

    Musgrave, Belongie and Lim (2020), A Metric Learning Reality Check.

    >>> found = retrieval([0, 1, 3, 10, 11, 13], list("aaabba"), normalize="none")
    >>> round(found.rank1, 3), found.points.label_agreement.round(2).tolist()
    (0.833, [0.67, 0.67, 0.67, 1.0, 1.0, 0.33])
    """
    return measure("retrieval", {"x": x}, {"labels": labels, **options})
