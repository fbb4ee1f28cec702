"""Write the reference pages and the typed keywords from the source: `make docs`."""

import json
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import api_reference
from pydantic import BaseModel, BeforeValidator

from embedgeom.api.keywords import STUDY_KEYWORDS, Call
from embedgeom.jobs import registry
from embedgeom.schemas.encoding import Encoding, Preprocess
from embedgeom.schemas.space import SpaceSpec
from embedgeom.schemas.study import Study
from embedgeom.schemas.tables import PAIR, SPACE, VARIANT, Column

ROOT = Path(__file__).resolve().parents[1]

NOTICE = "Written by docs/generate.py. Edit that or the source, and run `make docs`."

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
`--set matching.components=20` replaces any of the study's keys for one run, and
`--set kind=distance` sets a key of [a space](#a-space) for every space.
[Methods](methods.md#pairs-and-units) explains how spaces are paired and matched."""

TABLES = """# Result tables

A run writes each table to one file, `OUT/NAME.parquet`, which
`pandas.read_parquet` opens. `embedgeom show OUT NAME --format csv` prints one. `OUT/run.json` holds
the versions, the resolved settings, the inputs' hashes, and each step's status and time.

A table has the same columns whichever jobs ran. A value that was not computed is null, never 0 or
NaN, and if its job ran, `notes` says why. Rates are fractions, and a column is float64 unless its
type is given. [Questions](questions.md) says how to read the measures.

Most tables begin with some of these strings. With any columns in bold, they identify a row."""

OPTIONS = f'''"""The typed keywords of the one-call functions. Each names the model that defines it.

{NOTICE}
"""

from typing import Annotated, Any, Literal, TypedDict

from embedgeom.api.keywords import PerSource'''

# These are accepted, but mean something only in a study.
UNLISTED = {"name", "source", "tags", "modality", "dataset"}
ARGUMENTS = {("neighbors", "k"), ("contrasts", "reference")}
STUDIES_ONLY = {"uncertainty", "sketch"}

# The job whose keywords, and those of all before it, a function takes besides its own.
BUILDS_ON = {
    "gw": "graph",
    "ricci": "graph",
    "flow": "ricci",
    "features": "flow",
    "heat": "flow",
    "rsa": "flow",
    "agreement": "features",
    "subjects": "ricci",
    "contrasts": "subjects",
}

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
        subjects = {
            "each space": job.space,
            "each pair": job.pair,
            "each dataset": job.dataset,
            "the whole study": job.study,
        }
        runs_on = " and ".join(name for name, plan in subjects.items() if plan)
        needs = f", with {', '.join(f'`{name}`' for name in job.needs)}" if job.needs else ""
        limits = {"rows": job.max_rows, "rows and columns": job.max_rank, "pairs": job.max_pairs}
        above = " or ".join(f"{most:,} {what}" for what, most in limits.items() if most)
        named = f" Above {above}, it runs only when named." * bool(above)
        yield from (f"### {job.name}", f"{job.summary} It runs on {runs_on}{needs}.{named}")
        if job.settings.model_fields:
            yield keys_of(job.settings)
        if paper := job.settings.paper:
            changes = (f"`{name} = {json.dumps(value)}`" for name, value in paper.items())
            yield f'`preset = "paper"` sets {" and ".join(changes)}.'


def tables() -> Iterator[str]:
    jobs, shared = registry.jobs().values(), {**SPACE, **PAIR, **VARIANT}
    yield TABLES
    yield markdown_table(["Column", "Meaning"], ([f"`{n}`", c.meaning] for n, c in shared.items()))
    for table in registry.tables().values():
        keys = [name for name, column in table.columns.items() if column == shared.get(name)]
        begins = f"It has {', '.join(f'`{name}`' for name in keys)}, and:" * bool(keys)
        owner = next((f"From `{job.name}`." for job in jobs if table in job.tables), "")
        owners = {name: job.name for job in jobs for name in job.columns.get(table.name, ())}
        rows = [
            [heading(name, column, is_key=name in table.keys), column.meaning]
            + [owners.get(name, "")] * bool(owners)
            for name, column in table.columns.items()
            if name not in keys
        ]
        yield from (f"## {table.name}", " ".join(filter(None, [table.summary, owner, begins])))
        yield markdown_table(["Column", "Meaning"] + ["Job"] * bool(owners), rows)


def heading(name: str, column: Column, *, is_key: bool) -> str:
    shown = f"**`{name}`**" if is_key else f"`{name}`"
    return shown if column.type == "float64" else f"{shown} ({column.type})"


def questions() -> Iterator[str]:
    source = tomllib.loads((ROOT / "docs/questions.toml").read_text("utf-8"))
    declared = {
        name: (table, job, registry.tables()[table].columns[name].meaning)
        for table in ("spaces", "pairs")
        for name, job in registry.measures(table).items()
    }
    yield source["opening"].strip()
    for question in source["question"]:
        rows, held_in = [], set()
        for columns, *reading in question["measures"]:
            (table, job, meaning), *_ = [declared.pop(name) for name in columns.split()]
            names = ", ".join(f"`{name}`" for name in columns.split())
            rows.append([f"{names}: {meaning}", f"[{job}]({defined_in(job)}#{job})", *reading])
            held_in.add(f"`{table}`")
        yield from (f"## {question['title']}", question["text"].strip())
        header = f"Column of {' or '.join(sorted(held_in, reverse=True))}"
        yield markdown_table([header, "Job", "Range", "Chance", "Beware"], rows)
        yield from filter(None, [question.get("closing", "").strip()])
    if declared:
        raise ValueError(f"docs/questions.toml lacks {', '.join(declared)}.")


def defined_in(job: str) -> str:
    pages = ROOT.glob("docs/methods*.md")
    return next(page.name for page in pages if f"\n## {job}\n" in page.read_text("utf-8"))


def type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return type_name(parts[0])
    if origin is Literal:
        return f"Literal{list(parts)}"
    if origin in (Union, UnionType):
        return " | ".join(map(type_name, parts))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(type_name, parts))}]"
    return {NoneType: "None", ...: "..."}.get(kind) or kind.__name__


def keywords(model: type[BaseModel], names: Iterable[str]) -> Iterator[str]:
    for name in names:
        field = model.model_fields[name]
        # A validator that runs first takes more than the field's own type.
        is_coerced = any(isinstance(rule, BeforeValidator) for rule in field.metadata)
        kind = "Any" if is_coerced else type_name(field.annotation)
        if model is SpaceSpec and kind != "Any":
            kind = f"PerSource[{kind}]"
        yield f"    {name}: Annotated[{kind}, {model.__name__}]"
        yield f'    """{field.description}"""'


def options() -> Iterator[str]:
    """A class for each job. The functions on labels take them as an argument, and `knn` its k."""
    every = registry.jobs().values()
    jobs = [job for job in every if not job.study and job.name not in STUDIES_ONLY]
    yield OPTIONS
    for model in (Call, Encoding, Preprocess, SpaceSpec, Study, *(job.settings for job in jobs)):
        yield f"from {model.__module__} import {model.__name__}"
    yield "class EmbedOptions(TypedDict, total=False):"
    yield from keywords(
        Encoding, [key for key in Encoding.model_fields if key not in ("encoder", "layer")]
    )
    yield "class SpaceOptions(TypedDict, total=False):"
    yield from keywords(SpaceSpec, [key for key in SpaceSpec.model_fields if key not in UNLISTED])
    yield "class SourceOptions(SpaceOptions, total=False):"
    yield from keywords(Study, STUDY_KEYWORDS)
    yield from keywords(Call, ["device", "memory"])
    yield "class Options(SourceOptions, total=False):"
    yield from keywords(Call, ["labels"])
    for job in jobs:
        base = "Source" if ".labels." in (job.space or job.pair or job.dataset).__module__ else ""
        base = BUILDS_ON.get(job.name, base).title()
        names = [key for key in job.settings.model_fields if (job.name, key) not in ARGUMENTS]
        yield f"class {job.name.title().replace('_', '')}Options({base}Options, total=False):"
        yield from list(keywords(job.settings, names)) or ["    pass"]


def tidied(source: str) -> str:
    for command in ("check --fix-only --quiet", "format"):
        ruff = [sys.executable, "-m", "ruff", *command.split(), "-"]
        source = subprocess.check_output(ruff, input=source, cwd=ROOT, encoding="utf-8")
    return source


def files() -> dict[Path, str]:
    pages = {
        "docs/study-file.md": study_file(),
        "docs/tables.md": tables(),
        "docs/questions.md": questions(),
        "docs/api.md": api_reference.page(),
    }
    texts = {name: "\n\n".join([*page, f"<!-- {NOTICE} -->\n"]) for name, page in pages.items()}
    texts["pipeline/api/options.py"] = tidied("\n".join(options()))
    return {ROOT / name: text for name, text in texts.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
