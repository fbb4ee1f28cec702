"""`dask cuda worker`, as a plain worker."""

import click
from distributed.cli.dask_worker import main

cuda = click.Group("cuda", {"worker": main})
