"""The keywords of the one-call functions, as editors and `help` show them.

A setting's type, default and meaning are written once, in its model. `make docs` turns the models
into the `TypedDict`s of `options`, which a function takes as `**options: Unpack[...]`.
"""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, get_args, get_type_hints

from pydantic.fields import FieldInfo

from embedgeom.schemas.space import Model

type PerSource[T] = T | tuple[T | None, T | None]
"""One value for both sources, or one for each."""

STUDY_KEYWORDS = ("match", "seed", "preset", "chunk_rows")


class Call(Model):
    """The keywords that a study file does not have."""

    labels: Any = None
    """One label a row."""
    device: Literal["auto", "cpu", "gpu"] = "cpu"
    """Where the dense work runs."""
    memory: int | str | None = None
    """A limit, in bytes or as text such as `4GB`."""


def spelled_out[Function: Callable[..., Any]](**defaults: Any) -> Callable[[Function], Function]:
    """Put a function's `**options` into its signature and docstring, one by one.

    `defaults` are those that the function sets in place of the models'.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *parameters, options = signature.parameters.values()
        lines = [inspect.getdoc(function) or "", "", "Keywords", "--------"]
        for name, (kind, field) in _fields(*get_args(options.annotation)).items():
            default = defaults.get(name, field.get_default(call_default_factory=True))
            parameters.append(
                inspect.Parameter(name, options.KEYWORD_ONLY, default=default, annotation=kind)
            )
            lines += [f"{name} = {default!r}", textwrap.indent(field.description or "", "    ")]
        function.__signature__ = signature.replace(parameters=parameters)
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def _fields(options: type) -> dict[str, tuple[Any, FieldInfo]]:
    """Each keyword's type and its model's field. A subclass's keywords come first."""
    hints = get_type_hints(options, include_extras=True)
    by_model: dict[type, dict[str, tuple[Any, FieldInfo]]] = {}
    for name, hint in hints.items():
        kind, model = get_args(hint)
        by_model.setdefault(model, {})[name] = kind, model.model_fields[name]
    return {name: found for own in reversed(by_model.values()) for name, found in own.items()}
