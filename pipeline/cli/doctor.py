"""The `doctor` command."""

from functools import partial
from typing import Annotated

import typer

from embedgeom.cli import app as options
from embedgeom.cli.app import DeviceChoice, app


@app.command()
def doctor(
    device: options.Device = DeviceChoice.auto,
    workers: options.WorkerCount = None,
    scheduler: options.Scheduler = None,
    wait_for: Annotated[
        int, typer.Option(metavar="N", min=1, help="Wait until the scheduler has N workers.")
    ] = 1,
) -> None:
    """Print devices and versions, and check each kernel on each device against the CPU."""
    from embedgeom.api.doctor import TOLERANCE, examine, versions
    from embedgeom.execution.cluster import Hardware

    hardware, own = Hardware(device.value, workers, scheduler=scheduler), versions()
    print(", ".join(f"{name} {version}" for name, version in own.items()))
    n_faults = 0
    for found in examine(hardware, wait_for, partial(typer.echo, err=True)):
        print(f"\n{found.title}")
        if others := [f"{n} {v}" for n, v in found.versions.items() if own.get(n) != v]:
            print(f"  Its versions differ: {', '.join(others)}")
        for name, difference in found.differences.items():
            detail = difference if isinstance(difference, str) else f"differs by {difference:.0e}"
            print(f"  {name:16}{'FAILED' if name in found.faults else 'ok':8}{detail}", flush=True)
        n_faults += len(found.faults)
    if n_faults:
        typer.echo(f"\nFailed checks: {n_faults}. The tolerance is {TOLERANCE:.0e}.", err=True)
        raise typer.Exit(1)
    print("\nAll checks passed.")
