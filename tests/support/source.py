"""The repository's own files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {"pipeline": "embedgeom", "jobs": "embedgeom.jobs", "schemas": "embedgeom.schemas"}


def modules():
    """The file of each module, by the name under which it is imported."""
    found = {}
    for folder, package in PACKAGES.items():
        for path in sorted((ROOT / folder).rglob("*.py")):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            found[".".join([package, *parts]).removesuffix(".__init__")] = path
    return found
