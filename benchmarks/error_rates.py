"""How often `subjects` and `contrasts` are wrong, on simulated studies: `error_rates.py [PART...]`.

Items have two kinds of trait. Each subject weighs them in its own way, has traits of its own, and
is measured with noise. The models `a` and `b` each see one kind, so they are equally good. `both`
sees all, and `none` nothing. The true value of a measure is its mean over the runs.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

import embedgeom
from embedgeom.jobs.inference.explained import GRAPH_MEASURES, Viewing
from embedgeom.jobs.kernels.stats import crossed, influence

HALF_SAMPLES = 30


def simulate(rng, n_subjects, n_items, n_labels=None, noise=1.0):
    """Condensed distances: each subject's, and each model's."""
    traits = rng.normal(size=(3, n_items, 3))
    if n_labels:  # Not for `none`: a model that knew the labels would truly beat chance.
        traits[:2] = (
            traits[:2, np.arange(n_items) % n_labels] + rng.normal(size=(2, n_items, 3)) / 3
        )
    a, b, none = traits
    subjects = []
    # A lone matrix is all that its errors speak of, so its weights stay as they are.
    for weights in rng.lognormal(0, 0.25 * (n_subjects > 1), (n_subjects, 2)):
        seen = pdist(np.hstack([a * weights[0], b * weights[1], rng.normal(size=(n_items, 2))]))
        subjects.append(np.abs(seen + noise * rng.normal(size=len(seen))))
    return subjects, [pdist(each) for each in (a, b, np.hstack([a, b]), none)]


def direct(subjects, models, method, groups):
    """For each model: its values and their moves, and the same for its margin over chance."""
    subjects = [influence.scores(each, method) for each in subjects]
    for model in (influence.scores(each, method) for each in models):
        values, each = zip(*(influence.influences(model, s, method) for s in subjects), strict=True)
        found = np.array(values), np.array([influence.jackknife(one, groups) for one in each])
        yield found, found


def on_graphs(subjects, models, measure, groups):
    how = Viewing(measure, "spearman", 10, 20, True, 0.5, 0.005)
    draws = [groups, *(crossed.half_of(groups, 0, each) for each in range(HALF_SAMPLES))]
    subjects, models = (
        [[how.of(table[np.ix_(rows, rows)]) for rows in draws] for table in map(squareform, side)]
        for side in (subjects, models)
    )
    for model in models:
        found = np.array([[*map(how.compare, model, subject)] for subject in subjects])
        value, margin = found[..., 0], found[..., 0] - found[..., 1]
        if measure == "heat":
            scale = len(groups) / np.array([*map(len, draws)])
            value, margin = value * scale, -margin * scale
        yield [(each[:, 0], crossed.from_halves(each[:, 1:])) for each in (value, margin)]


def covers(estimates):
    truth = np.mean([each.value for each in estimates])
    return np.mean([each.interval[0] <= truth <= each.interval[1] for each in estimates])


def rates(measure, n_subjects, n_items, runs, n_labels=None, noise=1.0):
    rng, found = np.random.default_rng([n_subjects, n_items]), []
    groups = crossed.groups_of(n_items, n_labels and np.arange(n_items) % n_labels)
    score = on_graphs if measure in GRAPH_MEASURES else direct
    for _ in range(runs):
        study = simulate(rng, n_subjects, n_items, n_labels, noise)
        (a, _), (b, _), (both, _), (_, none) = score(*study, measure, groups)
        gaps = ((x[0] - y[0], x[1] - y[1]) for x, y in ((a, b), (both, a)))
        found.append([crossed.estimate(*each) for each in (*gaps, a, none)])
    equal, unequal, value, unrelated = zip(*found, strict=True)
    return {
        "equal differ": np.mean([each.p(2) < 0.05 for each in equal]),
        "unrelated beats chance": np.mean([each.p(1) < 0.05 for each in unrelated]),
        "value covered": covers(value),
        "difference covered": covers(unequal),
        "better is found": np.mean([each.p(2) < 0.05 for each in unequal]),
    }


def label_rates(n_labels, size, runs):
    """Two spaces see the same items through equal noise, and a third through less."""
    rng, labels, tables = np.random.default_rng(n_labels), np.arange(n_labels * size) // size, []
    fixed = rng.normal(size=(n_labels, 8))
    for _ in range(runs):
        # Under 20 labels, the errors are those of new items of the same labels.
        centres = rng.normal(size=fixed.shape) if n_labels >= 20 else fixed
        items = centres[labels] + 0.5 * rng.normal(size=(len(labels), 8))
        noises = {"a": 0.5, "b": 0.5, "c": 0.2}
        spaces = {name: items + sd * rng.normal(size=items.shape) for name, sd in noises.items()}
        tables.append(embedgeom.contrasts(spaces, labels=labels).contrasts)
    for measure, rows in pd.concat(tables).groupby("measure"):
        equal, unequal = rows[rows.space_b == "b"], rows[rows.space_a == "b"]
        truth = unequal.difference.mean()
        yield (
            measure,
            {
                "equal differ": (equal.p < 0.05).mean(),
                "difference covered": (
                    (unequal.ci_low <= truth) & (truth <= unequal.ci_high)
                ).mean(),
                "better is found": (unequal.p < 0.05).mean(),
            },
        )


def show(title, found):
    print(
        f"{title}: " + ", ".join(f"{name} {rate:.1%}" for name, rate in found.items()), flush=True
    )


def main(parts):
    if "direct" in parts:
        for method, n_subjects, n_items, more in [
            *(("spearman", *size, {}) for size in ((1, 40), (3, 40), (4, 92), (8, 20), (12, 60))),
            ("spearman", 12, 40, {"noise": 4.0}),
            ("spearman", 8, 72, {"n_labels": 24}),
            *((method, 8, 40, {}) for method in ("pearson", "tau_a")),
        ]:
            found = rates(method, n_subjects, n_items, 1000, **more)
            show(f"{method}, {n_subjects} subjects, {n_items} items {more}, 1,000 runs", found)
    for measure in GRAPH_MEASURES:
        if "graphs" in parts or measure in parts:
            runs = 400 if measure == "heat" else 100  # It comes nearest to the limits.
            show(f"{measure}, 5 subjects, 60 items, {runs} runs", rates(measure, 5, 60, runs))
    for n_labels, size in ((40, 5), (8, 25)) if "labels" in parts else ():
        for measure, found in label_rates(n_labels, size, 300):
            show(f"{measure}, {n_labels} labels of {size}, 300 runs", found)


if __name__ == "__main__":
    warnings.simplefilter("ignore", embedgeom.MeasureWarning)
    with threadpool_limits(1):
        main(sys.argv[1:] or ["direct", "graphs", "labels"])
