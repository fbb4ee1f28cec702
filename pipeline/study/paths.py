"""Making the paths in a study absolute."""

import os
from collections.abc import Mapping
from typing import Any

from embedgeom.jobs import registry
from embedgeom.schemas.study import SpaceFamily
from embedgeom.storage.urls import absolute


def resolve(path: Any, folder: str) -> Any:
    """A path made absolute. URLs and objects stay as they are."""
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path):
        return path
    joined = os.path.join(folder, os.path.expanduser(path))
    return joined if "://" in joined else absolute(joined)


def resolve_setting(key: str, value: Any, folder: str) -> Any:
    if key in ("out", "store"):
        return resolve(value, folder)
    name, _, setting = key.partition(".")
    if name not in registry.jobs():
        return value
    if isinstance(value, Mapping) and not setting:
        return {k: resolve_setting(f"{name}.{k}", v, folder) for k, v in value.items()}
    return resolve(value, folder) if setting in registry.jobs()[name].settings.files else value


def resolve_paths(fields: Mapping[str, Any], folder: str) -> dict[str, Any]:
    resolved = {key: resolve_setting(key, value, folder) for key, value in fields.items()}
    if isinstance(spaces := fields.get("space"), list):
        resolved["space"] = [
            resolve_space(space, folder) if isinstance(space, dict) else space
            for entry in spaces
            for space in _members(entry)
        ]
    return resolved


def _members(space: Any) -> list[Any]:
    """A space, or each of those in its source."""
    if not isinstance(space, dict) or not isinstance(family := space.get("source"), SpaceFamily):
        return [space]
    return [
        space
        | {"name": f"{space.get('name', '')}{suffix}".removeprefix("-"), "source": source}
        | {"tags": {**space.get("tags", {}), **tags}}
        for source, (suffix, tags) in zip(family.values(), family.suffixes, strict=True)
    ]


def resolve_space(fields: dict[str, Any], folder: str) -> dict[str, Any]:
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
