"""The shape of a study file."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from embedgeom.schemas.encoding import Encoding
from embedgeom.schemas.space import Model, Normalize, SpaceSpec, Tag

Location = Annotated[
    str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)
]

SPACE_DEFAULTS = ("normalize", "on_invalid", "duplicate_tolerance")


class StudySpace(Encoding, SpaceSpec):
    """One `[[space]]`."""


class SpaceFamily(dict[Any, Any]):
    """Spaces that differ in their layer or revision. As a source, it stands for all of them."""

    suffixes: Sequence[tuple[str, Mapping[str, Tag]]]
    """For each space, what is added to the source's name, and to its tags."""


class PairRule(Model):
    against: str | None = None
    """Pair this space with each of the others."""
    same: str | None = None
    """Pair the spaces that have the same value of this tag."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.against is None and self.same is None:
            raise ValueError("give `against` or `same`")
        return self


class Study(Model):
    """Spaces, jobs and settings. Any further key is a job's table: `curvature={"k": 30}`."""

    model_config = ConfigDict(extra="allow")

    out: Location | None = None
    """The results folder; `{date}` is filled in. A study file's default is `results`."""
    store: Location | None = None
    """Where steps are kept. The default is `store.zarr` in `out`, or above its dated part."""
    jobs: tuple[str, ...] | None = None
    """The default is every job that the inputs allow."""
    pairs: Literal["auto", "all"] | tuple[tuple[str, str], ...] | PairRule = "auto"
    """`auto`, `all`, a list of pairs of names, `{ against = NAME }` or `{ same = TAG }`."""
    match: Literal["auto", "item", "label", "row", "none"] = "auto"
    """What a pair's units are. `auto` tries items, labels, then rows. `none` has no units."""
    seed: int = Field(0, ge=0)
    """The source of all randomness."""
    preset: Literal["paper"] | None = None
    """`paper` follows the papers' text wherever a default departs from it."""
    normalize: Normalize | None = None
    """For every space that does not set its own."""
    on_invalid: Literal["error", "drop"] | None = None
    """For every space that does not set its own."""
    duplicate_tolerance: float | None = Field(None, ge=0, lt=1)
    """For every space that does not set its own."""
    chunk_rows: int | None = Field(None, ge=1)
    """Rows a shard. It changes no result. The default follows from the job and the memory."""
    sweep: dict[str, Any] = Field(default_factory=dict)
    """Settings and lists of values. Each value is one variant, with all else unchanged."""
    space: tuple[StudySpace, ...] = Field(min_length=1)
    """The spaces."""
