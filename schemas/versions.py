"""The versions of the package, and of what users keep on disk."""

from importlib.metadata import version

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
