"""The cache of compiled kernels. Each test changes a copy of the package."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from support.source import PACKAGES, ROOT

KERNEL = (
    "from embedgeom.jobs.kernels.compiled import kernel\n{}\n@kernel\ndef {}():\n    return {}\n"
)
CALL = "from embedgeom.jobs.kernels.outer import outer as f; print(f(), len(f.stats.cache_hits))"

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


@pytest.fixture
def package(tmp_path):
    """With a kernel `outer`, which reaches `inner` through a third file."""
    for folder, name in PACKAGES.items():
        target = tmp_path.joinpath("site", *name.split("."))
        shutil.copytree(ROOT / folder, target, ignore=shutil.ignore_patterns("__pycache__"))
    kernels = tmp_path / "site/embedgeom/jobs/kernels"
    (kernels / "inner.py").write_text(KERNEL.format("", "inner", 1))
    for name, callee in [("middle", "inner"), ("outer", "middle")]:
        line = f"from embedgeom.jobs.kernels.{callee} import {callee}"
        (kernels / f"{name}.py").write_text(KERNEL.format(line, name, f"{callee}()"))
    return tmp_path / "site/embedgeom"


def run(package, code, **changes):
    cache = package.parents[1] / "cache"
    own = {"PYTHONPATH": package.parent, "NUMBA_CACHE_DIR": cache, **changes}
    env = os.environ | {name: str(value) for name, value in own.items()}
    ran = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran


def test_a_changed_callee_is_compiled_again_and_nothing_else_is(package):
    assert run(package, CALL).stdout == "1 0\n"
    (package / "jobs/kernels/ties.py").write_text("")
    assert run(package, CALL).stdout == "1 1\n"
    (package / "jobs/kernels/inner.py").write_text(KERNEL.format("", "inner", 20))
    assert run(package, CALL).stdout == "20 0\n"


@on_x86
def test_processors_that_share_a_cache_write_no_file_in_common(package, tmp_path):
    written = []
    for name in ("x86-64", "nehalem"):
        run(package, CALL, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="")
        written.append({path for path in (tmp_path / "cache").rglob("*") if path.is_file()})
        # As if the other had looked before this one wrote.
        shutil.rmtree(tmp_path / "cache")
    assert all(written)
    assert not written[0] & written[1]


def test_other_code_keeps_the_cache_that_it_asked_for(package, tmp_path):
    code = "import numba, embedgeom.jobs.kernels.outer; print(numba.config.CACHE_DIR)"
    assert run(package, code).stdout.strip() == str(tmp_path / "cache")


def test_a_study_runs_from_a_read_only_install_with_no_home(package, tmp_path):
    # A file in a folder's place stops even root.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = (
        "import embedgeom, numpy\n"
        "x = numpy.arange(8.0).reshape(4, 2) ** 2\n"
        "results = embedgeom.run({'a': x, 'b': -x}, jobs=['cka'], normalize='none')\n"
        "print(embedgeom.__path__[0], round(results.table('pairs').cka[0], 6))"
    )
    ran = run(package, code, NUMBA_CACHE_DIR="", HOME=home, XDG_CACHE_HOME=home / "cache")
    assert ran.stdout == f"{package} 1.0\n"
    assert "set NUMBA_CACHE_DIR" in ran.stderr


@on_x86
def test_the_search_runs_without_avx():
    code = (
        "import embedgeom, numpy\n"
        "x = numpy.arange(5.0)[:, None] ** 2 * numpy.ones(16)\n"
        "print(embedgeom.knn(x, 1)[0].ravel().tolist())"
    )
    env = os.environ | {"NUMBA_ENABLE_AVX": "0"}
    ran = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert ran.stdout == "[4.0, 4.0, 12.0, 20.0, 28.0]\n", ran.stderr
