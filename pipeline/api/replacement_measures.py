"""One-call functions for watching an encoder, and for replacing it. Each runs its job's steps."""

from typing import Any, Unpack

from embedgeom.api import options as typed
from embedgeom.api.keywords import spelled_out
from embedgeom.api.one_call import Measurement, measure


@spelled_out()
def health(x: Any, **options: Unpack[typed.HealthOptions]) -> Measurement:
    """Whether a space has collapsed, lies in a narrow cone, or has hubs and outliers.

    Gives `effective_rank`, `participation_ratio`, `mean_cosine`, `hub_skewness` and, in the table
    `points`, `outlier`.

    Garrido and others (2023), RankMe: Assessing the Downstream Performance of Pretrained
    Self-Supervised Representations by Their Rank.
    Radovanović and others (2010), Hubs in Space.
    Breunig and others (2000), LOF: Identifying Density-Based Local Outliers.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> three_of_fifty = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 50))
    >>> round(health(three_of_fifty).effective_rank)
    3
    """
    return measure("health", {"x": x}, options)


@spelled_out()
def drift(x: Any, y: Any, **options: Unpack[typed.DriftOptions]) -> Measurement:
    """How two sets of one width differ as wholes: `mean_shift`, `frechet`, `mmd` and `mmd_p`.

    They need no rows in common.

    Dowson and Landau (1982), The Fréchet Distance between Multivariate Normal Distributions.
    Gretton and others (2012), A Kernel Two-Sample Test.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(300, 4))
    >>> found = drift(x, x + [3, 0, 0, 0], normalize="none")
    >>> round(found.frechet, 6), round(found.mmd_p, 6)
    (9.0, 0.005)
    """
    return measure("drift", {"x": x, "y": y}, options)


@spelled_out()
def compatibility(x: Any, y: Any, **options: Unpack[typed.CompatibilityOptions]) -> Measurement:
    """Whether the new vectors y can be looked up among the old vectors x.

    `same_item_cosine` and `cross_rank1` take y as it is. `mapped_cosine` and `mapped_rank1` take
    it through a map that was fitted on other rows.

    Shen and others (2020), Towards Backward-Compatible Representation Learning.

    >>> import numpy as np
    >>> old = np.random.default_rng(0).normal(size=(300, 8))
    >>> found = compatibility(old, -old)
    >>> found.cross_rank1, found.mapped_rank1
    (0.0, 1.0)
    """
    return measure("compatibility", {"x": x, "y": y}, options)


@spelled_out()
def changes(x: Any, y: Any, **options: Unpack[typed.ChangesOptions]) -> Measurement:
    """Which items changed most from the old vectors x to the new vectors y.

    The table `changes` has each `unit`'s `neighbor_overlap`, `residual` and `ricci_change`.

    Hamilton and others (2016), Diachronic Word Embeddings Reveal Statistical Laws of Semantic
    Change.
    Gonen and others (2020), Simple, Interpretable and Stable Method for Detecting Words with Usage
    Change across Corpora.

    >>> import numpy as np
    >>> old = np.random.default_rng(0).normal(size=(300, 8))
    >>> new = old[:, ::-1].copy()
    >>> new[42] = new[7]
    >>> changes(old, new).changes.nlargest(1, "residual").unit.tolist()
    [42]
    """
    return measure("changes", {"x": x, "y": y}, options)
