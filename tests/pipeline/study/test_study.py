from pathlib import Path

import pytest

from embedgeom import InputError, Study
from embedgeom.study.loading import load_study, parse_changes, variants

SPACE = '[[space]]\nname = "a"\nsource = "a.npy"\n'


@pytest.fixture
def load(tmp_path):
    def loaded(text, **changes):
        (tmp_path / "study.toml").write_bytes(text.encode())
        return load_study(tmp_path / "study.toml", changes)

    return loaded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"lacks a \[\[space\]\]"),
        ("jobs = [\n", "not valid TOML"),
        ('[[space]]\nname = "a"\nsource = "C:\\Users\\a.npy"', "single quotes"),
        ('[[space]]\nname = "a"\n', r"lacks space\[a\].source"),
        ('[space]\nname = "a"\nsource = "a.npy"\n', r"space.* is not valid"),
        (SPACE.replace("space", "spaces"), "Did you mean 'space'"),
        (SPACE + SPACE, "two spaces named 'a'"),
        ("sead = 1\n" + SPACE, "'sead'. Did you mean 'seed'"),
        ("seed = -1\n" + SPACE, "seed = -1"),
        (SPACE + "seed = 1\n", "Move it above"),
        (SPACE + 'normalise = "l2"\n', "Did you mean 'normalize'"),
        (SPACE + 'kind = "vector"\n', "'vectors'"),
        (SPACE + 'dataset = "pooled"\n', "reserved"),
        (SPACE + "tags = { width = 3 }\n", "already a column"),
        ('jobs = ["ckaa"]\n' + SPACE, "Did you mean 'cka'"),
        ('jobs = "cka"\n' + SPACE, "jobs = 'cka'"),
        ('pairs = "every"\n' + SPACE, "pairs = 'every'"),
        ('pairs = { agianst = "a" }\n' + SPACE, "Did you mean 'against'"),
        ("pairs = {}\n" + SPACE, "against"),
        ('match = "id"\n' + SPACE, "'item'"),
        (SPACE + "[curvatures]\nk = 3\n", "Did you mean 'curvature'"),
        (SPACE + "[curvature]\nkk = 3\n", "'curvature.kk'. Did you mean 'k'"),
        (SPACE + "[curvature]\nk = 1\n", r"curvature.k = 1 .* 3"),
        (SPACE + "[curvature]\nk = 30.5\n", "curvature.k = 30.5"),
        (SPACE + "[cka]\nk = 1\n", "cka has no settings"),
        (SPACE + "[gw]\nepsilon = 0\n", "gw.epsilon = 0"),
        (SPACE + "[gw]\nepsilon = nan\n", "gw.epsilon = nan"),
        ("gw = 3\n" + SPACE, "gw = 3"),
    ],
)
def test_a_mistake_is_named_in_one_line(load, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load(text)
    assert "\n" not in str(caught.value)


def test_paths_are_relative_to_the_file_however_it_was_saved(load, tmp_path):
    study = load("\ufeff" + (SPACE + 'items = "lists/a.csv"\n').replace("\n", "\r\n"))
    assert Path(study.space[0].source) == tmp_path / "a.npy"
    assert Path(study.space[0].items[0]) == tmp_path / "lists/a.csv"
    assert Path(study.out) == tmp_path / "results"


def test_a_change_replaces_one_setting_and_keeps_the_rest(load):
    changes = parse_changes(["curvature.k = 30", "curvature.form=paper"])
    study = load(SPACE + "[curvature]\nk = 9\nm = 2\n", **changes)
    curvature = variants(study)[0].config.settings["curvature"]
    assert (curvature.k, curvature.m, curvature.form) == (30, 2, "paper")


def test_the_preset_follows_the_papers_unless_overruled(load):
    settings = variants(load(f'preset = "paper"\n{SPACE}[matching]\nrepeats = 4\n'))[0]
    curvature, gw, matching, features = (
        settings.config.settings[name] for name in ("curvature", "gw", "matching", "features")
    )
    assert (curvature.tangent, curvature.form, gw.epsilon) == ("point", "paper", 0.05)
    assert (matching.repeats, matching.limit_components, features.correction) == (4, False, "none")


def test_a_spaces_own_normalisation_beats_the_studys(load):
    other = SPACE.replace('"a"', '"b"')
    (variant,) = variants(load(f'normalize = "zscore"\n{SPACE}{other}normalize = "l2"\n'))
    assert [variant.spec(position).normalize for position in (0, 1)] == ["zscore", "l2"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"jobs": ["ckaa"]}, "Did you mean 'cka'"),
        ({"curvature": {"kk": 3}}, "kk"),
        ({"seed": "one"}, "seed"),
        ({"space": [{"name": "a"}]}, "source"),
    ],
)
def test_a_study_made_in_python_is_checked_at_once(fields, message):
    with pytest.raises(InputError, match=message):
        Study(**{"space": [{"name": "a", "source": "a.npy"}], **fields})


def test_a_spaces_key_can_be_set_for_every_space_but_not_at_the_top_of_a_file(tmp_path):
    changes = {"kind": "distance", "items": "items.csv", "modality": "face"}
    spaces = load_study({"a": "a.npy", "b": "b.npy"}, changes).space
    assert {(space.kind, space.modality) for space in spaces} == {("distance", "face")}
    assert spaces[1].items[0].endswith("/items.csv")
    (file := tmp_path / "study.toml").write_text(f'kind = "distance"\n{SPACE}')
    with pytest.raises(InputError, match=r"Move it into a \[\[space\]\]"):
        load_study(file)
