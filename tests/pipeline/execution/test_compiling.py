import os
import subprocess
import sys


def test_only_a_first_use_says_that_it_compiles(tmp_path):
    code = "import embedgeom; embedgeom.cka([1, 2, 4, 8, 9], [1, 3, 2, 7, 9], normalize='none')"
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stderr
        for _ in range(2)
    )
    assert first.startswith("Compiling kernels")
    assert first.count("\n") == 1
    assert second == ""
