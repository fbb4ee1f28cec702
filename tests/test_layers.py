"""Imports point one way: pipeline, then jobs, then kernels and schemas."""

import ast

import pytest

from support.source import modules

SCHEDULERS_AND_FILES = ("dask", "distributed", "zarr", "fsspec", "typer")
# For each layer, innermost first: what it may import of ours, and the libraries that it may not.
LAYERS = {
    "embedgeom.schemas": (("embedgeom.schemas",), SCHEDULERS_AND_FILES),
    "embedgeom.jobs.kernels": (
        ("embedgeom.jobs.kernels",),
        (*SCHEDULERS_AND_FILES, "pydantic", "pandas", "pyarrow"),
    ),
    "embedgeom.jobs": (("embedgeom.jobs", "embedgeom.schemas"), SCHEDULERS_AND_FILES),
}


def is_within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_what_lies_below_it(layer):
    allowed, barred = LAYERS[layer]
    found = [
        (module, name)
        for module, path in modules().items()
        if next((each for each in LAYERS if is_within(module, [each])), None) == layer
        for name in imports(path)
    ]
    assert found
    assert not [
        (module, name)
        for module, name in found
        if is_within(name, ["embedgeom", *barred]) and not is_within(name, allowed)
    ]
