"""A study as users write one in Python."""

import os
from typing import Any

from embedgeom.schemas import study
from embedgeom.study.loading import checked_study
from embedgeom.study.paths import resolve_paths


class Study(study.Study):
    """The keys of a study file. Any further key is a job's table: `curvature={"k": 30}`.

    It is checked as a file would be, at once, but no source is read.

    >>> Study(space=[{"name": "a", "source": "a.npy"}], jobs=["ckaa"])
    Traceback (most recent call last):
    embedgeom.schemas.errors.InputError: There is no job named 'ckaa'. Did you mean 'cka'?
    """

    def __init__(self, /, **fields: Any) -> None:
        checked_study(resolve_paths(fields, os.getcwd()), "The study")
        super().__init__(**fields)
