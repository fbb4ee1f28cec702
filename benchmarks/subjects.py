"""Noise ceilings and model comparison beside rsatoolbox: `python benchmarks/subjects.py [PART...]`.

Both sides go from matrices in memory to the ceilings, each model's value and each difference, with
errors and p. The goal is 10x. They do not resample alike. embedgeom leaves out each item once, to
first order and in one pass, and takes the subjects' part from their variance. rsatoolbox draws
subjects and items with replacement and computes every correlation again. So it is shown three ways:

- `eval_bootstrap`, with the ceiling computed once: its quickest test over both subjects and items.
  The errors are too wide, since a subject's noise is counted three times.
- `eval_dual_bootstrap`, which corrects that, as embedgeom does. It also resamples the ceiling.
- `eval_fixed`, which resamples nothing. Its errors speak of other subjects, not of other items.

The bootstraps are timed for `--seconds`, and scaled to one resample an item, which is as many as
embedgeom has, and to their default of 1,000. `sampled` runs 100,000 items, and compares the stated
sampling errors with the spread over seeds.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import command, describe_machine, timed
from error_rates import simulate

import embedgeom

N_SUBJECTS = 12
NAMES = "a", "b", "both", "none"
THEIR_NAMES = {"spearman": "spearman", "tau_a": "tau-a", "pearson": "corr"}
JOBS = ["subjects", "contrasts"]


def in_calls(subjects, models, method):
    stack, named = np.array(subjects), dict(zip(NAMES, models, strict=True))
    ceilings = embedgeom.subjects(stack, method=method)
    return ceilings, embedgeom.contrasts(named, stack, kind="distance", method=method)


def in_a_study(subjects, models, method):
    """This also stores its steps, and writes tables and a report."""
    sources = {"people": np.array(subjects), **dict(zip(NAMES, models, strict=True))}
    study = embedgeom.Study(
        space=[
            {"name": name, "source": each, "kind": "distance"} for name, each in sources.items()
        ],
        jobs=JOBS,
        pairs={"against": "people"},
        subjects={"method": method},
    )
    results = embedgeom.run(study)
    return results.table("explained"), results.table("contrasts")


def theirs(subjects, models, method, name, **options):
    from rsatoolbox import inference, model, rdm

    fixed = [model.ModelFixed(*each) for each in zip(NAMES, models, strict=True)]
    data = rdm.RDMs(np.array(subjects))
    result = getattr(inference, name)(
        fixed, data, method=THEIR_NAMES[method], verbose=-1, **options
    )
    result.test_all()
    return result


def their_ceiling(subjects, method):
    from rsatoolbox import inference, rdm

    return inference.boot_noise_ceiling(rdm.RDMs(np.array(subjects)), THEIR_NAMES[method])


def beside(options):
    for n_items in options.items:
        study = *simulate(np.random.default_rng(0), N_SUBJECTS, n_items), options.method
        in_a_study(*study)
        seconds, _ = timed(partial(in_calls, *study))
        longer, (explained, _) = timed(partial(in_a_study, *study))
        print(f"{N_SUBJECTS} subjects, {len(NAMES)} models, {n_items:,} items, {options.method}")
        print(
            f"  embedgeom: {seconds:.3g} s, as a study {longer:.3g} s; se {explained.se.mean():.2g}"
        )

        once, fixed = timed(partial(theirs, *study, "eval_fixed"))
        ceilings = explained.ceiling_low[0], explained.ceiling_high[0]
        np.testing.assert_allclose(explained.value, fixed.get_means(), atol=1e-6)
        np.testing.assert_allclose(ceilings, fixed.noise_ceiling, atol=1e-6)
        print(f"  eval_fixed: {once:.3g} s, {once / seconds:.1f}x; se {fixed.get_sem().mean():.2g}")

        ceiling, _ = timed(partial(their_ceiling, study[0], options.method))
        for name, more, setup, each in (
            ("eval_bootstrap", {"boot_noise_ceil": False}, ceiling, once / 6),
            ("eval_dual_bootstrap", {}, 0, once * 3),
        ):
            count = int(np.clip(options.seconds / each, 10 if setup else 2, 1000))
            spent, result = timed(partial(theirs, *study, name, N=count, **more), repeats=1)
            totals = {n: setup + n * (spent - setup) / count for n in (n_items, 1000)}
            said = [f"{n:,} take {t:.3g} s, {t / seconds:,.0f}x" for n, t in totals.items()]
            said += [f"se {result.get_sem().mean():.2g}"] * (count >= 30)
            print(f"  {name}, timed on {count} resamples: {'; '.join(said)}")


def sampled(options):
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(options.rows, 8)).astype(np.float32)
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for number in range(5):
            voxels = traits @ rng.normal(size=(8, 32)) + 2 * rng.normal(size=(options.rows, 32))
            np.save(folder / f"subject{number}.npy", voxels.astype(np.float32))
        lines = [f"jobs = {JOBS}", 'pairs = { against = "people" }', 'match = "row"']
        lines += ["[[space]]", 'name = "people"', 'source = "subject*.npy"', "stack = true"]
        for width in (8, 6, 4):
            np.save(folder / f"model{width}.npy", traits[:, :width])
            lines += ["[[space]]", f'name = "model{width}"', f'source = "model{width}.npy"']
        (folder / "study.toml").write_text("\n".join(lines))
        seconds, peak = command("run", folder / "study.toml", "--out", folder / "results")
        print(f"5 subjects, 3 models, {options.rows:,} items: {seconds:.1f} s, {peak / 1e9:.2f} GB")

        sources = str(folder / "subject*.npy"), traits[:, :4]
        settings = {"kind": "vectors", "match": "row", "max_units": 500}
        runs = [embedgeom.subjects(*sources, seed=s, **settings) for s in range(options.seeds)]
    table = pd.DataFrame({**run.explained.iloc[0], **run.values} for run in runs)
    for name, error in (("value", "sampling_se"), ("ceiling_low", "ceiling_sampling_se")):
        errors = f"se {table[error].mean():.2g}, sd over seeds {table[name].std():.2g}"
        print(f"  {name} {table[name].mean():.4g}, from 500 of them: {errors}")


PARTS = {"rsatoolbox": beside, "sampled": sampled}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--items", nargs="+", type=int, default=[92, 1000])
    parser.add_argument("--method", choices=THEIR_NAMES, default="spearman")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", embedgeom.MeasureWarning)
    print(describe_machine())
    for part in options.parts:
        PARTS[part](options)
