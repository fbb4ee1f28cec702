"""Resolves each documented combination of extras, and installs nothing."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESOLVE = "uv pip compile -q pyproject.toml --no-header --no-annotate"
PYTHON = f"--python-version={(ROOT / '.python-version').read_text().strip()}"
PLATFORM = "--python-platform=x86_64-manylinux_2_28"


def documented():
    """The extras of each `pip install` or `docker build` in the docs, and whether it is pinned."""
    files = [ROOT / "README.md", ROOT / "deploy/Dockerfile", *ROOT.glob("docs/*.md")]
    text = "".join(path.read_text(encoding="utf-8") for path in files)
    found = {(extras, False) for extras in re.findall(r'"\.\[([a-z\d,]+)\]"', text)}
    images = re.findall(r"EXTRAS=([a-z\d,]+)(.*)", text)
    return sorted(found | {(extras, "CONSTRAINTS=" not in rest) for extras, rest in images})


def fault(extras, is_pinned):
    options = [f"--extra={name}" for name in extras.split(",")]
    options += ["--constraints=constraints.txt"] * is_pinned
    command = [*RESOLVE.split(), PYTHON, PLATFORM, *options]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if ran.returncode:
        return ran.stderr
    chosen = dict(line.split("==") for line in ran.stdout.split())
    majors = {name[-2:] for name in chosen if re.search(r"-cu1\d$", name)}
    if len(majors) > 1:
        return f"It mixes the libraries of CUDA {' and '.join(sorted(majors))}."
    if early := [name for name, version in chosen.items() if re.search(r"a|b|rc|dev", version)]:
        return f"It takes pre-releases of {', '.join(early)}."
    return None


if __name__ == "__main__":
    faults = {combination: fault(*combination) for combination in documented()}
    for (extras, is_pinned), message in faults.items():
        print(f"[{extras}]{', pinned' * is_pinned}: {message or 'resolves'}")
    sys.exit(not faults or any(faults.values()))
