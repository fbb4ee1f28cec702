import os
import platform
import subprocess
import sys

import pytest

CODE = """
import resource
from embedgeom.execution.allocator import reusing_memory

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(20):
        bytearray(b"x") * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

before = faults()
with reusing_memory():
    during = faults()
print(before, during, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_worker_reuses_memory_only_during_a_run():
    env = {**os.environ, "MALLOC_TRIM_THRESHOLD_": "65536"}
    ran = subprocess.run([sys.executable, "-c", CODE], env=env, capture_output=True, check=True)
    before, during, after = map(int, ran.stdout.split())
    assert 5 * during < min(before, after)
