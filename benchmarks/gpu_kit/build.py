"""Write a folder that checks and times embedgeom on a GPU host with no network."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UV = str(Path(sys.executable).with_name("uv"))
PYTHON = "3.12"
LARGEST_BYTES = 30 * 2**20

TOOLS = ["dask-cuda==26.10.*", "hypothesis", "py-spy", "pytest"]

# What a CuPy host has already, and what the checks can do without.
LEFT_OUT = re.compile(
    "(cuda-|nvidia-(?!ml-py)).*|numpy|scipy|numba|llvmlite|pandas|python-dateutil|tzdata|pyarrow"
    "|h5py|pillow|ml-dtypes|networkx|bokeh|contourpy|narwhals|xyzservices|vl-convert-python"
)

SOURCES = [
    *(f"benchmarks/{name}.py" for name in ("common", "gpu", "shapes")),
    "tests/conftest.py",
    "tests/support",
    "tests/jobs/test_devices.py",
    "tests/jobs/search/test_approximate.py",
    "tests/jobs/kernels/test_search_cuda.py",
]


def needed_packages():
    target = ["--python-version", PYTHON, "--python-platform", "x86_64-manylinux_2_28"]
    listed = subprocess.run(
        [
            UV,
            "pip",
            "compile",
            "-q",
            "--no-header",
            "--no-annotate",
            *target,
            "pyproject.toml",
            "-",
        ],
        input="\n".join(TOOLS),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=ROOT,
    )
    return [pin for pin in listed.stdout.split() if not LEFT_OUT.fullmatch(pin.split("==")[0])]


def write_wheels(folder):
    platforms = ["manylinux1", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 29))]
    target = ["--python-version", PYTHON, *(f"--platform={each}_x86_64" for each in platforms)]
    download = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*download, *target, "-d", folder, *needed_packages()], check=True)
    # Setuptools would add to our wheel whatever an earlier build left there.
    shutil.rmtree(ROOT / "build" / "lib", ignore_errors=True)
    subprocess.run([UV, "build", "-q", "--wheel", "-o", folder, ROOT], check=True)


def main():
    kit = Path(sys.argv[1])
    shutil.rmtree(kit / "wheels", ignore_errors=True)
    write_wheels(kit / "wheels")
    for name in SOURCES:
        for file in [*(ROOT / name).rglob("*.*")] or [ROOT / name]:
            if "__pycache__" not in file.parts:
                (copy := kit / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
    shutil.copy(Path(__file__).with_name("run.py"), kit / "run")
    (kit / "run").chmod(0o755)
    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    print(f"{kit} holds {size / 2**20:.1f} MiB. Copy it to the GPU host, and start its `run`.")
    sys.exit(size > LARGEST_BYTES and f"That is over {LARGEST_BYTES / 2**20:.0f} MiB.")


if __name__ == "__main__":
    main()
