import os
import shutil

import numpy as np
import pandas as pd
import pytest

import embedgeom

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
    jobs += ["verification", "retrieval"]
    embedgeom.run(embedgeom.Study(space=spaces, sweep={"graph.k_min": [5]}), out=out, jobs=jobs)
    return out


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
