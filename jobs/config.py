"""Every job's settings in one variant of a study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from embedgeom.schemas.space import Model


@dataclass(frozen=True)
class Config:
    """`config[CurvatureSettings]` is that job's table."""

    settings: Mapping[str, Any]
    """By the job's name."""
    seed: int

    def __getitem__[S: Model](self, kind: type[S]) -> S:
        found: S = next(value for value in self.settings.values() if type(value) is kind)
        return found

    def name_of(self, settings: Model) -> str:
        return next(name for name, value in self.settings.items() if value is settings)
