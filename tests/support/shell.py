"""Running the command line in this process, as a user would type it."""

import io
import re
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from embedgeom.cli import main


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    err: str


def call(line):
    """Run `embedgeom LINE`. An exception that would reach the user as a traceback fails."""
    with (
        mock.patch.object(sys, "argv", ["embedgeom", *shlex.split(line)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Finished(stopped.value.code or 0, out.getvalue(), err.getvalue())


def succeeds(line):
    finished = call(line)
    assert finished.status == 0, finished.err
    return finished


def refused(line):
    """The one-line message with which bad input is turned away. Only progress may precede it."""
    finished = call(line)
    assert finished.status == 2, finished.err
    *progress, message = finished.err.splitlines()
    assert message.startswith("Error: ")
    assert all(re.match(r"Running on |Data: |  0% ", line) for line in progress), progress
    assert not finished.out
    return message
