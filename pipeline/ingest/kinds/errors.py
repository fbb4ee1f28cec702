"""Refusals that several kinds share."""

from collections.abc import Sequence

from embedgeom.ingest.names import listing
from embedgeom.schemas.errors import InputError


class SeveralSpaces(InputError):
    """A file holds more than one space, and no `key` says which is meant."""

    def __init__(self, problem: str, keys: Sequence[str], shown: Sequence[str] = ()) -> None:
        super().__init__(f'{problem}: {listing(shown or keys, 10)}. Set key = "NAME".')
        self.keys = keys


def not_vectors(origin: str, kind: str) -> InputError:
    return InputError(
        f'{origin} looks like kind = "{kind}" rather than vectors. Set that (--kind {kind}), or '
        'kind = "vectors" if each row really is one item\'s vector.'
    )
