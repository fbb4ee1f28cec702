"""Reading a study, and resolving it into variants."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from embedgeom.ingest.paths import open_binary, reading, shown
from embedgeom.jobs import registry
from embedgeom.jobs.job import Config
from embedgeom.schemas.encoding import Preprocess
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.study import SPACE_DEFAULTS, PairRule, Study, StudySpace
from embedgeom.schemas.tables import DEFAULT_VARIANT

M = TypeVar("M", bound=BaseModel)

_SWEEPABLE = ("seed", "match", "preset", "normalize", "duplicate_tolerance")
_NESTED: dict[str, type[BaseModel]] = {
    "space": StudySpace,
    "pairs": PairRule,
    "preprocess": Preprocess,
}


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
    `every_space` does the same for each space's keys, where its value is not None.
    """
    origin, folder = "The study", os.getcwd()
    if isinstance(source, Study):
        fields = _fields(source)
    elif isinstance(source, Mapping):
        fields = {"space": [{"name": name, "source": value} for name, value in source.items()]}
    elif isinstance(source, str | os.PathLike):
        origin, folder = shown(source), os.path.dirname(resolve(source, folder))
        fields = {"out": "results", **_read_toml(os.fspath(source))}
    else:
        raise InputError(
            f"A {type(source).__name__} is not a study. Give a file, a Study or a dict of arrays."
        )
    fields = _resolve_paths(fields, folder)
    for key, value in (changes or {}).items():
        fields = _changed(fields, key, _resolve_setting(key, value, os.getcwd()))
    shared = {key: value for key, value in (every_space or {}).items() if value is not None}
    if shared and isinstance(fields.get("space"), list):
        shared = _resolve_space(shared, os.getcwd())
        fields["space"] = [{**space, **shared} for space in fields["space"]]
    _check_keys(fields, origin)
    study = _validate(Study, fields, origin)
    _check_names(study, origin)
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
            varied = _validate(Study, fields, f"{origin}, [sweep]")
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


def resolve(path: Any, folder: str) -> Any:
    """A path made absolute. URLs and objects stay as they are."""
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
        return path
    joined = os.path.join(folder, os.path.expanduser(path))
    return joined if "://" in joined else os.path.abspath(joined)


def _read_toml(path: str) -> dict[str, Any]:
    with reading(path), open_binary(path) as file:
        text = file.read().decode("utf-8-sig")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Write a Windows path in 'single quotes'." if "\\" in text else ""
        raise InputError(f"{shown(path)} is not valid TOML: {error}.{hint}") from None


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


def _resolve_setting(key: str, value: Any, folder: str) -> Any:
    if key in ("out", "store"):
        return resolve(value, folder)
    name, _, setting = key.partition(".")
    if name not in registry.jobs():
        return value
    if isinstance(value, Mapping) and not setting:
        return {k: _resolve_setting(f"{name}.{k}", v, folder) for k, v in value.items()}
    return resolve(value, folder) if setting in registry.jobs()[name].settings.files else value


def _resolve_paths(fields: Mapping[str, Any], folder: str) -> dict[str, Any]:
    resolved = {key: _resolve_setting(key, value, folder) for key, value in fields.items()}
    if isinstance(spaces := fields.get("space"), list):
        resolved["space"] = [
            _resolve_space(space, folder) if isinstance(space, dict) else space for space in spaces
        ]
    return resolved


def _resolve_space(fields: dict[str, Any], folder: str) -> dict[str, Any]:
    space = dict(fields)
    for key in ("source", "items", "label_map"):
        if key == "items" and isinstance(space.get(key), list | tuple):
            space[key] = [resolve(path, folder) for path in space[key]]
        elif key in space:
            space[key] = resolve(space[key], folder)
    # These name either a model on a hub or a file beside the study.
    for key, prefix in (("encoder", "onnx:"), ("encoder", "hf:"), ("checkpoint", "")):
        if isinstance(name := space.get(key), str) and name.startswith(prefix):
            path = resolve(name.removeprefix(prefix), folder)
            if prefix == "onnx:" or os.path.exists(path):
                space[key] = prefix + path
    return space


def _check_keys(fields: Mapping[str, Any], origin: str) -> None:
    known = [*Study.model_fields, *registry.jobs()]
    for key in fields.keys() - known:
        raise InputError(f"{origin} has an unknown key {key!r}. {suggestion(key, known)}")


def _config(study: Study, origin: str) -> Config:
    jobs, tables = registry.jobs(), study.model_extra or {}
    _check_keys(tables, origin)
    registry.with_needs(study.jobs or ())
    settings = {}
    for name, job in jobs.items():
        table = tables.get(name, {})
        if study.preset and isinstance(table, Mapping):
            table = {**job.settings.paper, **table}
        settings[name] = _validate(job.settings, table, origin, name)
    return Config(settings, study.seed)


def _check_names(study: Study, origin: str) -> None:
    seen = set()
    for space in study.space:
        if (space.dataset, space.name) in seen:
            raise InputError(f"{origin} has two spaces named {space.name!r}. Rename one.")
        seen.add((space.dataset, space.name))
        if space.dataset == "pooled":
            raise InputError(f'{origin}: the dataset name "pooled" is reserved. Choose another.')
        for tag in space.tags.keys() & registry.tables()["spaces"].columns.keys():
            raise InputError(
                f"{origin}: the tag {tag!r} of space {space.name!r} is already a column of "
                "`spaces`. Rename the tag."
            )


def _validate(model: type[M], fields: Any, origin: str, table: str | None = None) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problems = error.errors()
    # A misspelt key also makes the right one go missing, and is the better thing to report.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path, owner, value = [table] if table else [], dict(model.model_fields), fields
    for part in problem["loc"]:
        if isinstance(part, int) and path == ["space"]:
            value = value[part]
            path = [f"space[{value.get('name', part) if isinstance(value, dict) else part}]"]
        elif part in owner or (isinstance(value, Mapping) and part in value):
            path.append(str(part))
            value = value.get(part) if isinstance(value, Mapping) else None
            owner = dict(_NESTED[str(part)].model_fields) if part in _NESTED else owner
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        word = str(problem["loc"][-1])
        hint = suggestion(word, owner) if owner else f"{table} has no settings."
        if path[0].startswith("space") and word in Study.model_fields:
            hint = "Move it above the first [[space]]."
        raise InputError(f"{origin} has an unknown key {key!r}. {hint}")
    if problem["type"] == "missing":
        raise InputError(f"{origin} lacks {'a [[space]]' if key == 'space' else key}. Add it.")
    rules = dict.fromkeys(
        p["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for p in problems
        if p["input"] is problem["input"]
    )
    given = shown(repr(problem["input"]))
    subject = key if isinstance(problem["input"], Mapping) else f"{key} = {given[:80]}"
    raise InputError(f"{origin}: {subject} is not valid: {'; or '.join(rules)}.")
