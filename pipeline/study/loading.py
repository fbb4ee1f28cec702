"""Reading a study, and resolving it into variants."""

import glob
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from pydantic import BaseModel

from embedgeom.jobs import registry
from embedgeom.jobs.config import Config
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import SPACE_DEFAULTS, SpaceFamily, Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT
from embedgeom.storage.files import reading
from embedgeom.storage.urls import is_within, locate, redacted, resolved
from embedgeom.study.errors import validated
from embedgeom.study.paths import resolve, resolve_paths, resolve_setting, resolve_space

_SWEEPABLE = ("seed", "match", "preset", "normalize", "duplicate_tolerance")
_FOR_EVERY_SPACE = SpaceSpec.model_fields.keys() - {"name", "source", *Study.model_fields}


@dataclass(frozen=True)
class Variant:
    name: str
    study: Study
    config: Config

    def spec(self, position: int) -> StudySpace:
        """A space, with the study's defaults where it sets none."""
        own = self.study.space[position]
        defaults = {
            name: getattr(self.study, name)
            for name in SPACE_DEFAULTS
            if getattr(self.study, name) is not None and name not in own.model_fields_set
        }
        return own.model_copy(update=defaults)


def load_study(
    source: Any,
    changes: Mapping[str, Any] | None = None,
    every_space: Mapping[str, Any] | None = None,
) -> Study:
    """A checked study with absolute paths, from a file, a `Study`, or names and their sources.

    `changes` maps keys such as `out` or `curvature.k` to values that replace the study's.
    `every_space` does the same for each space's keys, where its value is not None. So does a key
    of `changes` that only a space has, such as `id`.
    """
    origin, folder = "The study", os.getcwd()
    if isinstance(source, Study):
        fields = _fields(source)
    elif isinstance(source, SpaceFamily):
        fields = {"space": [{"source": source}]}
    elif isinstance(source, Mapping):
        fields = {"space": [{"name": name, "source": value} for name, value in source.items()]}
    elif isinstance(source, str | os.PathLike):
        origin, folder = redacted(source), os.path.dirname(resolve(source, folder))
        fields = {"out": "results", **_read_toml(os.fspath(source))}
    else:
        raise InputError(
            f"A {type(source).__name__} is not a study. Give a file, a Study or a dict of arrays."
        )
    fields = resolve_paths(fields, folder)
    shared = {key: value for key, value in (every_space or {}).items() if value is not None}
    for key, value in (changes or {}).items():
        if key in _FOR_EVERY_SPACE:
            shared.setdefault(key, value)
        else:
            fields = _changed(fields, key, resolve_setting(key, value, os.getcwd()))
    if shared and isinstance(fields.get("space"), list):
        shared = resolve_space(shared, os.getcwd())
        fields["space"] = [{**space, **shared} for space in fields["space"]]
    return checked_study(fields, origin)


def check_single(*sources: Any) -> None:
    """For a call that takes one space from each source."""
    if families := [list(source) for source in sources if isinstance(source, SpaceFamily)]:
        raise InputError(
            f"That source holds a space for each of {families[0]}. Choose one, as in "
            f"spaces[{families[0][0]!r}], or give them all to embedgeom.run."
        )


def checked_study(fields: Mapping[str, Any], origin: str) -> Study:
    """The study with these fields, whose paths are absolute. It reads no source."""
    _check_keys(fields, origin)
    study = validated(Study, fields, origin)
    _check_names(study, origin)
    _check_places(study)
    variants(study, origin)
    return study


def load_config(changes: Mapping[str, Any]) -> Config:
    """Every job's settings, for work that has no spaces."""
    return variants(load_study({"unused": None}, changes))[0].config


def nested(changes: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    fields: dict[str, Any] = {}
    for key, value in changes.items():
        fields = _changed(fields, key, value)
    return fields


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    """`["curvature.k=30"]` as `{"curvature.k": 30}`. A value that is not TOML is text."""
    changes = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {assignment} lacks a value. Write it as --set curvature.k=30.")
        try:
            changes[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            changes[key] = value
    return changes


def variants(study: Study, origin: str = "The study") -> list[Variant]:
    """The default variant, then one for each value of each sweep."""
    found = {DEFAULT_VARIANT: Variant(DEFAULT_VARIANT, study, _config(study, origin))}
    for key, values in _flatten(study.sweep):
        if "." not in key and key not in _SWEEPABLE:
            raise InputError(
                f"{origin}: [sweep] cannot vary {key!r}. It takes a job's setting, such as "
                f'"gw.epsilon", or one of {", ".join(_SWEEPABLE)}.'
            )
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"{origin}: [sweep] {key} must be a list of values.")
        for value in values:
            name = f"{key}={str(value).lower() if isinstance(value, bool) else value}"
            fields = _changed(_fields(study), key, value)
            if key in SPACE_DEFAULTS:
                fields["space"] = [{**space, key: value} for space in fields["space"]]
            varied = validated(Study, fields, f"{origin}, [sweep]")
            found[name] = Variant(name, varied, _config(varied, f"{origin}, [sweep]"))
    return list(found.values())


def locations(study: Study) -> tuple[str | None, str | None]:
    """Today's results folder, and the store."""
    store = study.store
    if study.out is None:
        return None, store
    if store is None:
        before, dated, _ = study.out.partition("{date}")
        store = f"{before.rpartition('/')[0] if dated else before.rstrip('/')}/store.zarr"
    today = date.today().isoformat()
    return study.out.replace("{date}", today).rstrip("/"), store.replace("{date}", today)


def _read_toml(path: str) -> dict[str, Any]:
    with reading(path):
        filesystem, inner = locate(path)
        text = filesystem.cat_file(inner).decode("utf-8-sig")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Write a Windows path in 'single quotes'." if "\\" in text else ""
        raise InputError(f"{redacted(path)} is not valid TOML: {error}.{hint}") from None


def _fields(model: BaseModel) -> dict[str, Any]:
    """What was set, without copying any array."""
    fields = {name: value for name, value in model if name in model.model_fields_set}
    if isinstance(model, Study):
        fields["space"] = [_fields(space) for space in model.space]
    return fields


def _changed(fields: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    table, dot, rest = key.partition(".")
    if not dot and not isinstance(value, Mapping):
        return {**fields, key: value}
    inner = fields.get(table)
    inner = inner if isinstance(inner, Mapping) and table != "pairs" else {}
    return {**fields, table: {**inner, **({rest: value} if dot else value)}}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_keys(fields: Mapping[str, Any], origin: str) -> None:
    known = [*Study.model_fields, *registry.jobs()]
    if unknown := [key for key in fields if key not in known]:
        key = unknown[0]
        hint = "Move it into a [[space]]." if key in StudySpace.model_fields else None
        raise InputError(f"{origin} has an unknown key {key!r}. {hint or suggestion(key, known)}")


def _config(study: Study, origin: str) -> Config:
    jobs, tables = registry.jobs(), study.model_extra or {}
    _check_keys(tables, origin)
    registry.with_needs(study.jobs or ())
    settings = {}
    for name, job in jobs.items():
        table = tables.get(name, {})
        if study.preset and isinstance(table, Mapping):
            table = {**job.settings.paper, **table}
        settings[name] = validated(job.settings, table, origin, name)
    return Config(settings, study.seed)


def _check_places(study: Study) -> None:
    """Refuse to write where the next run would read the results as part of a source."""
    out, store = locations(study)
    written = {
        "--out": (out, ["pairs.parquet", "runs/ID/pairs.parquet"]),
        "--store": (store, ["zarr.json", "steps/KEY/ATTEMPT/zarr.json"]),
    }
    # An encoder takes only media from its folder.
    for spec in (s for s in study.space if isinstance(s.source, str) and not s.encoder):
        for option, (folder, names) in written.items():
            if folder and any(_is_read(f"{resolved(folder)}/{n}", spec.source) for n in names):
                raise InputError(
                    f"{redacted(folder)} is inside {redacted(spec.source)}, the source of "
                    f"{spec.name!r}, so a run would read what it wrote. Give {option} a folder "
                    "outside it, or pick the source's files with a glob such as *.npy."
                )


def _is_read(url: str, source: str) -> bool:
    from fsspec.utils import glob_translate

    if not is_within(url, source):
        return glob.has_magic(source) and bool(re.match(glob_translate(resolved(source)), url))
    filesystem, path = locate(source)
    return "/." not in url.removeprefix(resolved(source)) and filesystem.isdir(path)


def _check_names(study: Study, origin: str) -> None:
    seen = set()
    for space in study.space:
        if (space.dataset, space.name) in seen:
            raise InputError(f"{origin} has two spaces named {space.name!r}. Rename one.")
        seen.add((space.dataset, space.name))
        if space.dataset == "pooled":
            raise InputError(f'{origin}: the dataset name "pooled" is reserved. Choose another.')
        if taken := space.tags.keys() & registry.tables()["spaces"].columns.keys():
            raise InputError(
                f"{origin}: the tag {min(taken)!r} of space {space.name!r} is already a column of "
                "`spaces`. Rename the tag."
            )
