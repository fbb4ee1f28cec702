"""Everything that needs a real GPU: the doctor, the device tests and the benchmark.

It downloads nothing, and stops after eight minutes. Its options go to benchmarks/gpu.py.
"""

import subprocess
import sys
import time
from pathlib import Path

from embedgeom.execution import gpus

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 480

DEVICE_TESTS = ("tests/jobs/kernels/test_search_cuda.py", "tests/jobs/test_devices.py")
STAGES = {
    # With --workers, even one card is reached through Dask-CUDA.
    "doctor": ["-m", "embedgeom", "doctor", "--device", "gpu", "--workers", "1"],
    "tests": ["-m", "pytest", "-q", *DEVICE_TESTS],
    "benchmark": ["-u", "benchmarks/gpu.py", *sys.argv[1:]],
}


def main():
    try:
        gpus.count()
    except gpus.NoCard as reason:
        sys.exit(f"There is no GPU to check: {reason}.")
    deadline, outcomes = time.monotonic() + SECONDS, {}
    for name, arguments in STAGES.items():
        print(f"\n== {name}", flush=True)
        started = time.monotonic()
        try:
            ran = subprocess.run([sys.executable, *arguments], cwd=ROOT, timeout=deadline - started)
            outcomes[name] = "FAILED" if ran.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcomes[name] = "OUT OF TIME"
        print(f"== {name}: {outcomes[name]} after {time.monotonic() - started:.0f} s", flush=True)
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
