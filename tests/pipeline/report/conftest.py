import os
import shutil

import numpy as np
import pandas as pd
import pytest

import embedgeom
from support.subjects import simulate
from support.vectors import clustered

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "a.b['c'] \"{{7*7}}\" <!--",
    "constructor",
]


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The folder of a study with every kind of figure, and hostile text wherever text can go."""
    rng = np.random.default_rng(0)
    group = np.arange(60) % 3
    traits = 3 * rng.normal(size=(3, 6))[group] + rng.normal(size=(60, 6))
    items = pd.DataFrame(
        {
            "item": [f"{HOSTILE[1]}{number}" for number in range(60)],
            "label": np.take(HOSTILE, group),
            HOSTILE[1]: traits[:, 0] + 5 * group,
        }
    )
    spaces = [
        {"name": name, "source": traits + (0.2 + at) * rng.normal(size=traits.shape)}
        | {"items": items, "tags": {HOSTILE[2]: at // 2}, "modality": HOSTILE[0]}
        for at, name in enumerate(HOSTILE)
    ]
    out = tmp_path_factory.mktemp("study")
    jobs = ["curvature", "features", "matching", "heat", "agreement", "uncertainty", "correlate"]
    jobs += ["verification", "retrieval", "changes", "compatibility"]
    embedgeom.run(embedgeom.Study(space=spaces, sweep={"graph.k_min": [5]}), out=out, jobs=jobs)
    return out


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    """Two models' layers, whose long names differ only in the middle."""
    items = pd.DataFrame({"item": [f"take{n}" for n in range(640)], "label": np.arange(640) // 16})
    spaces = [
        {"name": f"laboratory/speech-encoder-{size}-layer{layer}-finetuned-on-read-speech-v2"}
        | {"source": clustered(40, 16, 12, spread=noise + abs(layer - 2.2) / 4)[0], "items": items}
        | {"tags": {"layer": layer}}
        for size, noise in (("base", 0.9), ("large", 0.6))
        for layer in (1, 2, 3)
    ]
    out = tmp_path_factory.mktemp("layers")
    jobs = ["retrieval", "verification", "cka", "procrustes", "changes"]
    embedgeom.run(embedgeom.Study(space=spaces), out=out, jobs=jobs)
    return out


@pytest.fixture(scope="session")
def subjects(tmp_path_factory):
    stack, models = simulate()
    spaces = [{"name": "people", "source": stack, "kind": "distance"}]
    spaces += [{"name": name, "source": x, "normalize": "none"} for name, x in models.items()]
    out = tmp_path_factory.mktemp("subjects")
    jobs = ["subjects", "contrasts", "rsa", "health"]
    embedgeom.run(embedgeom.Study(space=spaces), out=out, jobs=jobs)
    return out


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
