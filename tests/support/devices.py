"""One test body for both devices. The GPU is a real one if there is one, or else a stand-in.

PYTEST_DONT_REWRITE: tests import this module before they name it as a plug-in.
"""

import importlib
import os
import shutil
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from embedgeom.execution import gpus

STAND_INS = Path(__file__).with_name("stand_ins")
_NAMES = ("cupy", "cupyx", "cudf", "dask_cuda")


def lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    """A program's path, beside this Python or on PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return shutil.which(name, path=path) or lacking(name)


@cache
def has_card():
    try:
        return gpus.count() > 0
    except gpus.NoCard:
        return False


@pytest.fixture
def stand_in(monkeypatch):
    """The stand-in for CuPy, installed with its kin as one working card."""
    if has_card():
        pytest.skip("CuPy cannot be swapped for the stand-in in a process that has loaded it")
    program("g++")
    # These look for CuPy once, as they load.
    for name in ("zarr", "dask.dataframe", "distributed"):
        importlib.import_module(name)
    monkeypatch.syspath_prepend(STAND_INS)
    monkeypatch.setattr(gpus, "DRIVER_FILES", (__file__,))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    _forget_cuda()
    yield importlib.import_module("cupy")
    _forget_cuda()


def _forget_cuda():
    for name in [name for name in sys.modules if name.partition(".")[0] in _NAMES]:
        del sys.modules[name]


@pytest.fixture
def gpu(request):
    """CuPy, or the stand-in."""
    return importlib.import_module("cupy") if has_card() else request.getfixturevalue("stand_in")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def xp(device):
    return np if device == "cpu" else sys.modules["cupy"]


def assert_same_tables(found, expected, tolerance):
    assert not found.failed
    for name in expected.tables:
        assert found.arrow(name).schema == expected.arrow(name).schema
        left, right = (each.table(name) for each in (found, expected))
        pd.testing.assert_frame_equal(left, right, rtol=tolerance, atol=tolerance / 100, obj=name)
