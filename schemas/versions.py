"""The versions of the package, of its plug-ins, and of what users keep on disk."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points, version

from embedgeom.schemas.errors import InputError

__version__ = version("embedgeom")

STORE_FORMAT = 1
RUN_FORMAT = 1


def refuse_newer(what: str, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this embedgeom reads up to version "
            f"{supported}. Upgrade embedgeom."
        )


@cache
def plugins() -> list[EntryPoint]:
    """The jobs, readers and encoders that other packages add."""
    everything = entry_points()
    groups = (f"embedgeom.{kind}" for kind in ("jobs", "readers", "encoders"))
    return [entry for group in groups for entry in everything.select(group=group)]


@cache
def plugin_versions(module: str = "") -> dict[str, str]:
    """The version of the plug-in package that holds `module` or, if none is known to, of each."""
    top = module.partition(".")[0]
    own = [entry for entry in plugins() if entry.module.partition(".")[0] == top]
    return dict(sorted({e.dist.name: e.dist.version for e in own or plugins() if e.dist}.items()))
