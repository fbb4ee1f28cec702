"""The examples in the source's docstrings, run from the installed package."""

import doctest
import importlib

import pytest

from support.source import modules

WITH_EXAMPLES = [name for name, path in modules().items() if ">>> " in path.read_text()]


@pytest.mark.filterwarnings("ignore::embedgeom.MeasureWarning")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_print_what_they_say(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed
