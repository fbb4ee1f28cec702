"""Write the reference pages from the schemas and the registry of jobs: `make docs`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from embedgeom.jobs import registry
from embedgeom.schemas.encoding import Encoding, Preprocess
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study

NOTICE = "<!-- Written by docs/generate.py. Edit that or the source, and run `make docs`. -->"

STUDY_FILE = """# The study file

A study is a TOML file. `embedgeom init FILES... > study.toml` writes one to edit.

```toml
jobs = ["dimension", "cka", "matching", "correlate"]   # keys of the study come first

[[space]]
name = "clip"
source = "clip.npy"
items = "faces.csv"
modality = "face"

[[space]]
name = "wavlm"
source = "wavlm.npy"
items = "voices.csv"
modality = "voice"

[matching]                  # one table a job
components = 30

[sweep]                     # each value is one variant
"dimension.k" = [10, 50]
```

Paths are relative to the file, or are fsspec URLs. An unknown key is an error. On the command line,
`--set matching.components=20` replaces any key but a space's, for one run.
[Methods](methods.md#pairs-and-units) explains how spaces are paired and matched."""

TABLES = """# Result tables

A run writes each table to `OUT/NAME.parquet`, a file or a folder of parts that
`pandas.read_parquet` opens. `embedgeom show OUT NAME --format csv` prints one. `OUT/run.json` holds
the versions, the resolved settings, the inputs' hashes, and each step's status and time.

A table has the same columns whichever jobs ran. A value that was not computed is null, never 0 or
NaN, and if its job ran, `notes` says why. Ids and labels are text, and rates are fractions. The
columns in bold identify a row."""

TYPES = {"string": "text", "integer": "integer", "number": "number", "boolean": "true or false"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def markdown_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *rows]
    cells = ([" ".join(cell.replace("|", r"\|").split()) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def literal(value: Any) -> str:
    return f"`{json.dumps(value)}`"


def allowed(schema: Mapping[str, Any]) -> Iterator[str]:
    """What a JSON schema accepts, in words."""
    if "anyOf" in schema:
        for option in schema["anyOf"]:
            yield from allowed(option)
    elif "enum" in schema or "const" in schema:
        yield from map(literal, schema.get("enum") or [schema["const"]])
    elif "$ref" in schema or schema.get("type") == "object":
        yield "table"
    elif schema.get("type") == "array":
        yield "list"
    elif schema.get("type") in TYPES:
        bounds = [f" {sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema]
        yield TYPES[schema["type"]] + " and".join(bounds)


def keys_of(model: type[BaseModel]) -> str:
    properties = model.model_json_schema()["properties"]
    rows = []
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        shown = "required" if field.is_required() else literal(default)
        values = ", ".join(dict.fromkeys(allowed(properties[name])))
        meaning = field.description or ""
        rows.append([f"`{name}`", values, "" if default in (None, (), {}) else shown, meaning])
    return markdown_table(["Key", "Values", "Default", "Meaning"], rows)


def study_file() -> Iterator[str]:
    yield from (STUDY_FILE, "## The study", keys_of(Study))
    yield from ("## A space", "[Inputs](inputs.md) describes the formats.", keys_of(SpaceSpec))
    yield "### With an encoder"
    yield from ("[Encoders](encoders.md) says which encoder takes which.", keys_of(Encoding))
    yield from ("### `preprocess`", keys_of(Preprocess), "## Jobs")
    for job in registry.jobs().values():
        subjects = {"each space": job.space, "each pair": job.pair, "the whole study": job.study}
        runs_on = " and ".join(name for name, plan in subjects.items() if plan)
        needs = f", with {', '.join(f'`{name}`' for name in job.needs)}" if job.needs else ""
        yield from (f"### {job.name}", f"{job.summary} It runs on {runs_on}{needs}.")
        if job.settings.model_fields:
            yield keys_of(job.settings)
        if paper := job.settings.paper:
            changes = (f"`{name} = {json.dumps(value)}`" for name, value in paper.items())
            yield f'`preset = "paper"` sets {" and ".join(changes)}.'


def tables() -> Iterator[str]:
    every, jobs = registry.tables().values(), registry.jobs().values()
    yield TABLES
    yield markdown_table(
        ["Table", "Holds"], ([f"[`{t.name}`](#{t.name})", t.summary] for t in every)
    )
    for table in every:
        owner = next((job.name for job in jobs if table.name in (t.name for t in job.tables)), "")
        owners = {name: job.name for job in jobs for name in job.columns.get(table.name, ())}
        rows = [
            [f"**`{name}`**", column.type, "", column.meaning]
            if name in table.keys
            else [f"`{name}`", column.type, owners.get(name, owner), column.meaning]
            for name, column in table.columns.items()
        ]
        yield from (f"## {table.name}", table.summary)
        yield markdown_table(["Column", "Type", "Job", "Meaning"], rows)


def pages() -> dict[str, str]:
    made = {"study-file.md": study_file(), "tables.md": tables()}
    return {name: "\n\n".join([*blocks, NOTICE]) + "\n" for name, blocks in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
