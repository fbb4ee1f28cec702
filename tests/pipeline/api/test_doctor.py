import pytest
from typer.testing import CliRunner

from embedgeom.api import doctor
from embedgeom.cli import app

pytest_plugins = ["support.devices"]


def test_every_kernel_passes_on_each_device(gpu):
    ran = CliRunner().invoke(app, ["doctor", "--device", "gpu"])
    assert ran.exit_code == 0, ran.output
    assert "numpy 2." in ran.stdout
    assert ran.stdout.count("  ok  ") >= 2 * len(doctor.CHECKS)
    assert "GB free" in ran.stdout


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        (lambda x: x * 0.9, "differs by"),
        (lambda x: x * float("nan"), "nan"),
        (lambda x: x.no_such_thing, "no_such_thing"),
    ],
    ids=["wrong", "not a number", "raises"],
)
def test_a_faulty_card_is_named_and_fails_the_command(stand_in, monkeypatch, fault, detail):
    einsum = stand_in.einsum
    stand_in.einsum = lambda *operands: fault(einsum(*operands))
    monkeypatch.setattr(
        doctor, "CHECKS", {n: doctor.CHECKS[n] for n in ("neighbors", "compactness")}
    )
    ran = CliRunner().invoke(app, ["doctor"])
    (line,) = (line for line in ran.stdout.splitlines() if "FAILED" in line)
    assert ran.exit_code == 1
    assert line.split()[0] == "compactness"
    assert detail in line
    assert ran.stdout.index("Stand-in") < ran.stdout.index(line)
