"""The page api.md, from the docstrings of everything public. `generate.py` writes it."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any, get_args, get_type_hints

import embedgeom
from embedgeom.api import options
from embedgeom.jobs import registry

OPENING = """# API reference

Everything here is an attribute of `embedgeom`, as is `__version__`. [Python](python.md) shows them
at work, and [Questions](questions.md) says how to read what they return. The examples assume
`import numpy as np, pandas as pd, networkx as nx` and `from embedgeom import *`."""

# The modules of each section.
SECTIONS = {
    "Studies": ("runner", "study", "results", "ranking"),
    "Spaces": ("reading", "embedding"),
    "Labels": ("label_measures", "scores"),
    "Replacing a model": ("replacement_measures", "maps"),
    "Geometry": ("measures",),
    "Graphs": ("graph_measures",),
    "Subjects": ("subject_measures",),
    "Results and errors": ("one_call", "errors"),
}


def page() -> Iterator[str]:
    public = [getattr(embedgeom, name) for name in embedgeom.__all__ if name != "__version__"]
    yield OPENING
    shared = ", ".join(f"`{name}`" for name in options.Options.__annotations__)
    yield (
        f"A measure's `**options` are the settings of the jobs named below it, and {shared}. "
        "[The study file](study-file.md) and `help` give their meanings."
    )
    order = [module for modules in SECTIONS.values() for module in modules]
    public.sort(key=lambda each: (order.index(module_of(each)), line_of(each)))
    for title, modules in SECTIONS.items():
        yield f"## {title}"
        for each in (each for each in public if module_of(each) in modules):
            yield f"### {each.__name__}"
            yield from of_class(each) if inspect.isclass(each) else of_function(each)


def module_of(thing: Any) -> str:
    return thing.__module__.rpartition(".")[2]


def line_of(thing: Any) -> int:
    return inspect.getsourcelines(thing)[1]


def definition(thing: Any) -> Any:
    """From the source, since `spelled_out` lengthens a function's signature and docstring."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def call(function: Any) -> str:
    """Its name and parameters, with the values of their defaults and without their types."""
    written = definition(function).args
    named = {each.arg for each in (*written.args, *written.kwonlyargs)} - {"self"}
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name in named
    ]
    if written.kwarg:
        parameters.append(inspect.Parameter(written.kwarg.arg, inspect.Parameter.VAR_KEYWORD))
    return f"{function.__name__}{inspect.Signature(parameters)}"


def prose(docstring: str) -> Iterator[str]:
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            example = re.sub(r">>> import \w+ as (np|pd|nx)\n", "", paragraph)
            yield f"```pycon\n{example}\n```"
        elif paragraph.startswith("Args:"):
            listed = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", paragraph, re.MULTILINE)
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in listed)
        else:
            yield paragraph


def of_function(function: Any) -> Iterator[str]:
    written = definition(function)
    yield f"`{call(function)}`"
    yield from prose(ast.get_docstring(written) or "")
    if written.args.kwarg:
        (keywords,) = get_args(function.__annotations__[written.args.kwarg.arg])
        hints = get_type_hints(keywords, include_extras=True).values()
        models = {get_args(hint)[1] for hint in hints}
        jobs = [job.name for job in registry.jobs().values() if job.settings in models]
        if jobs:
            yield f"Settings: {', '.join(f'[{job}](study-file.md#{job})' for job in jobs)}."


def of_class(kind: type) -> Iterator[str]:
    yield from prose(ast.get_docstring(definition(kind)) or "")
    bases = [base for base in kind.__mro__ if base.__module__.startswith("embedgeom")]
    # The keys of a study have a page of their own.
    bases = [base for base in reversed(bases) if not hasattr(base, "model_fields")]
    if listed := [line for base in bases for line in members(base)]:
        yield "\n".join(listed)


def members(kind: type) -> Iterator[str]:
    """The methods, properties and attributes that have a docstring."""
    body = definition(kind).body
    starts = [each for each in body if getattr(each, "name", "") == "__init__"]
    lines = [*(starts[0].body if starts else ()), *body]
    for line, after in zip(lines, [*lines[1:], None], strict=True):
        if isinstance(line, ast.FunctionDef) and not line.name.startswith("_"):
            member, meaning = getattr(kind, line.name), ast.get_docstring(line)
            name = call(member) if inspect.isfunction(member) else line.name
        elif isinstance(line, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr):
            target = line.targets[0] if isinstance(line, ast.Assign) else line.target
            name, meaning = ast.unparse(target).removeprefix("self."), ast.literal_eval(after.value)
        else:
            continue
        if meaning:
            yield f"- `{name}`: {' '.join(meaning.split())}"
