"""The error rates of scores that were computed elsewhere."""

import numpy as np
from numpy.typing import ArrayLike

from embedgeom.api.one_call import Measurement, measurement
from embedgeom.jobs.kernels.labels import rates
from embedgeom.jobs.labels.scores import describe
from embedgeom.jobs.labels.verification import VerificationSettings
from embedgeom.schemas.errors import InputError
from embedgeom.study.errors import validated


def error_rates(
    scores: ArrayLike,
    same: ArrayLike,
    *,
    prior: float = 0.01,
    miss_cost: float = 1.0,
    false_accept_cost: float = 1.0,
) -> Measurement:
    """The error rates of your own trials. A higher score is more alike, so negate distances.

    `same` is true, or 1, for a genuine trial. Gives `eer`, `auc`, `min_dcf`, `tar_1e2` to
    `tar_1e4`, the table `det`, and `threshold`: the lowest score accepted at the equal rate.
    The keywords are those of `min_dcf`.

    Martin and others (1997), The DET Curve in Assessment of Detection Task Performance.

    >>> rng = np.random.default_rng(0)
    >>> same = np.arange(200_000) < 50_000
    >>> found = error_rates(rng.normal(size=200_000) + 2 * same, same)
    >>> round(found.eer, 2), round(found.threshold, 1)
    (0.16, 1.0)
    """
    given = {"prior": prior, "miss_cost": miss_cost, "false_accept_cost": false_accept_cost}
    costs = validated(VerificationSettings, given, "error_rates").costs
    values, verdicts = np.asarray(scores), np.asarray(same)
    if values.shape != verdicts.shape:
        raise InputError(
            f"scores has shape {values.shape}, and same {verdicts.shape}. Give one each a trial."
        )
    if values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise InputError("scores must be real numbers, with no NaN. Leave out trials with none.")
    if verdicts.dtype.kind not in "biuf" or (verdicts != verdicts.astype(bool)).any():
        raise InputError("same must hold only true and false, or 1 and 0.")
    if verdicts.all() or not verdicts.any():
        raise InputError("same must mark some trials as genuine, and some as not.")
    curve = rates.from_trials(-values.ravel().astype(np.float64), verdicts.ravel().astype(bool))
    return measurement(describe(curve._replace(thresholds=-curve.thresholds), costs))
