import numpy as np
import pytest

import embedgeom
from support.vectors import clustered, rotated, unit

OLD = unit(clustered(30, 10, 16)[0])
JOBS = ["health", "compatibility", "drift", "changes"]


def said(spaces):
    return " ".join(embedgeom.run(spaces, jobs=JOBS).findings)


@pytest.mark.parametrize(
    ("new", "phrases"),
    [
        (OLD + 1e-7, ["new can replace old without", "shows no drift", "No row changed"]),
        (rotated(OLD), ["cannot replace old as it is", "apply the map", "has drifted"]),
        (np.ones(OLD.shape), ["new may have collapsed", "far fewer directions", "will not do"]),
        (rotated(OLD, 20), ["their widths differ", "apply the map"]),
        (OLD[np.r_[1, 0, 2:300]], ["2 of 300 rows changed far more", "99.3% of its vectors"]),
    ],
    ids=["same", "rotated", "collapsed", "wider", "swapped"],
)
def test_the_findings_say_whether_a_model_can_replace_another(new, phrases):
    text = said({"old": OLD, "new": new})
    assert [phrase for phrase in phrases if phrase not in text] == []


def test_many_pairs_are_counted():
    text = said({"a": OLD, "b": OLD, "c": rotated(OLD), "d": OLD[::-1]})
    assert "re-indexing in a / b; and only through a fitted map in a / c and b / c." in text
    assert "differ in 3 of 6 pairs" in text
