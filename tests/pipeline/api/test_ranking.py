import itertools

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from embedgeom import InputError
from embedgeom.api.ranking import rank
from embedgeom.cli import app


@pytest.fixture
def paper(data):
    return pd.read_csv(data / "paper1_results" / "pairs.csv").query("dataset == 'voxceleb1'")


def saved(table, path):
    table.to_csv(path, index=False)
    return str(path)


def test_the_papers_model_fails_for_a_new_voice_encoder(paper, tmp_path):
    result = CliRunner().invoke(app, ["rank", saved(paper, tmp_path / "pairs.csv")])
    face, voice = result.stderr.splitlines()[-2:]
    assert "arcface" in face
    assert "beats the mean: R2 is 0.58" in face
    assert "wavlm" in voice
    assert "no better than the mean: R2 is -3.91" in voice
    assert "wavlm" in result.stdout.splitlines()[3]


def test_a_measured_pair_does_not_predict_itself(paper, tmp_path):
    table = rank(saved(paper, tmp_path / "pairs.csv")).table
    assert table.predicted.is_monotonic_increasing
    left_out_r2 = 1 - ((table.measured - table.predicted) ** 2).mean() / table.measured.var(ddof=0)
    assert left_out_r2 == pytest.approx(0.765, abs=0.001)


def test_a_new_encoder_gets_the_interval_of_its_own_side(paper, tmp_path):
    known = saved(paper, tmp_path / "known.csv")
    one = paper.head(1).drop(columns="eer")
    new = pd.concat([one.assign(space_a="new face"), one.assign(space_b="new voice")])
    table = rank(saved(new, tmp_path / "new.csv"), using=known).table
    face, voice = table.query("space_a == 'new face'"), table.query("space_b == 'new voice'")
    assert (face.beats_mean.item(), voice.beats_mean.item()) == (True, False)
    assert (voice.high - voice.low).item() > 2 * (face.high - face.low).item()
    assert table.measured.isna().all()


def test_intervals_cover_new_encoders(tmp_path):
    rng, covered = np.random.default_rng(0), []
    a, b = np.array(list(itertools.product(range(7), range(5)))).T
    for _ in range(60):
        cka = rng.uniform(size=len(a))
        noise = rng.normal(size=7)[a] + rng.normal(size=5)[b] + rng.normal(size=len(a))
        pairs = pd.DataFrame({"space_a": a, "space_b": b + 10, "cka": cka})
        pairs["eer"] = 0.5 - 0.2 * cka + 0.02 * noise
        new, known = (
            saved(pairs[a == 0], tmp_path / "a.csv"),
            saved(pairs[a > 0], tmp_path / "b.csv"),
        )
        table = rank(new, using=known).table
        covered += list(table.measured.between(table.low, table.high))
    assert 0.90 <= np.mean(covered) < 1


def test_too_few_pairs_and_unknown_measures_are_refused(paper, tmp_path):
    with pytest.raises(InputError, match="needs 4 pairs"):
        rank(saved(paper.head(3), tmp_path / "few.csv"))
    with pytest.raises(InputError, match="not a measure"):
        rank(saved(paper, tmp_path / "pairs.csv"), predictors=["ckaa"])
