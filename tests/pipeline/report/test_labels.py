import numpy as np
import pandas as pd

import embedgeom
from embedgeom.report.data import Data
from embedgeom.report.evidence import labels
from embedgeom.report.findings import best
from support.vectors import clustered

LABELS = np.arange(240) // 8


def report(spaces, jobs=("retrieval", "verification"), **study):
    spaces = [{"items": pd.DataFrame({"label": LABELS}), **each} for each in spaces]
    data = Data(embedgeom.run(embedgeom.Study(space=spaces, jobs=jobs, **study)))
    return list(best.answer(data)), {block.title: block for block in labels.blocks(data)}


def space(name, spread, **more):
    return {"name": name, "source": clustered(30, 8, 24, spread=spread)[0], **more}


def test_the_best_space_is_named_with_the_ones_too_close_to_call():
    """`behind` is nearer in score than `rival`, but loses a little on nearly every item."""
    rival = {"name": "rival", "source": clustered(30, 8, 24, seed=1, spread=0.95)[0]}
    spaces = [space("early", 2), space("middle", 0.9), space("behind", 0.91), rival]
    (said,), blocks = report(spaces)
    assert said.startswith("Of 4 spaces, middle is best for the labels: its mean_ap is")
    assert said.endswith("for early. Its lead over rival could be chance.")
    names = [row[0] for row in blocks["Retrieval"].rows]
    assert names == ["middle", "behind", "rival", "early"]


def test_modalities_do_not_compete_and_verification_can_decide_alone():
    spaces = [space(name, spread, modality="face") for name, spread in (("a", 2), ("b", 1))]
    faces, voice = report([*spaces, space("c", 0.5, modality="voice")], ["verification"])[0]
    assert faces.startswith("Of 2 face spaces, b is best for the labels: its verification_eer")
    assert voice.startswith("On its labels, c has verification_eer")


def test_a_measure_that_disagrees_is_quoted():
    """Each item has a near twin, so rank1 is perfect while the rest of the ranking is noise."""
    rng = np.random.default_rng(0)
    twins = rng.normal(size=(120, 24)).repeat(2, axis=0) + 0.1 * rng.normal(size=(240, 24))
    (said,), _ = report([{"name": "twins", "source": twins}, space("broad", 1)], ["retrieval"])
    assert "broad is best" in said
    assert "By rank1, twins is better: 100.0% against" in said


def test_wrong_labels_and_unequal_groups_are_pointed_out():
    items = pd.DataFrame({"label": LABELS, "site": np.where(LABELS < 15, "north", "south")})
    items.loc[5, "label"] = 9
    said, blocks = report([space("a", 0.3, items=items)], verification={"by": "site"})
    assert said[1].startswith("By site, one threshold for a gives false accepts from")
    assert said[1].endswith("(north).")
    assert "of 1 of the 240 items (label_agreement 0): 5." in said[2]
    assert [row[1:3] for row in blocks["Labels to check"].rows] == [("5", "9")]


def test_spaces_with_the_same_score_tie():
    (said,), _ = report([space("a", 1), space("b", 1), space("c", 2)], ["retrieval"])
    assert said.startswith("Of 3 spaces, a and b tie as best for the labels")


def test_noise_has_no_best_space():
    arrays = np.random.default_rng(0).normal(size=(4, 240, 24))
    (said,), _ = report([{"name": f"s{at}", "source": x} for at, x in enumerate(arrays)])
    assert said.startswith("None of the 4 spaces beats chance on the labels by mean_ap")
    assert "best" not in said
