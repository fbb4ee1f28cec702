"""From pydantic's list of problems to one message that names the key and the fix."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from embedgeom.schemas.encoding import Preprocess
from embedgeom.schemas.errors import InputError, suggestion
from embedgeom.schemas.study import PairRule, Study, StudySpace
from embedgeom.storage.urls import redacted

_NESTED: dict[str, type[BaseModel]] = {
    "space": StudySpace,
    "pairs": PairRule,
    "preprocess": Preprocess,
}


def validated[M: BaseModel](
    model: type[M], fields: Any, origin: str, table: str | None = None
) -> M:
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
    given = redacted(repr(problem["input"]))
    subject = key if isinstance(problem["input"], Mapping) else f"{key} = {given[:80]}"
    raise InputError(f"{origin}: {subject} is not valid: {'; or '.join(rules)}.")
