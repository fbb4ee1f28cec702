"""The command line, in a process where a fault strikes at a chosen write.

FAULT is `ACTION COUNT PATTERN`. The action, a signal's name or ENOSPC, comes just before the
COUNT-th write whose path matches. As a Dask preload, this module instead kills a worker once in
each kind of shard, after the shard has written its arrays and before it commits them. It also
kills one in a partition of a large table.
"""

import errno
import itertools
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

TESTS = str(Path(__file__).parents[1])


@contextmanager
def started(*arguments, fault=None, env=None):
    """A process that runs `embedgeom`. It ends with the block, as do any that it started."""
    with subprocess.Popen(
        [sys.executable, "-m", "support.faults", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": TESTS, "FAULT": fault or "", **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """Its exit status, and what it wrote to stderr."""
    messages = process.communicate(timeout=600)[1]
    return process.returncode, messages


def command(*arguments, **options):
    with started(*arguments, **options) as process:
        return finish(process)


@contextmanager
def paused(*arguments, at):
    """A process that is frozen at a write, `COUNT PATTERN`, until it gets SIGCONT."""
    with started(*arguments, fault=f"SIGSTOP {at}") as process:
        state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        assert state.si_code == os.CLD_STOPPED, finish(process)
        yield process


def resume(process):
    process.send_signal(signal.SIGCONT)
    return finish(process)


def killing_workers(folder, kind="{module}.{function}"):
    """The environment in which a worker dies once for each kind. `folder` gets a file for each."""
    Path(folder).mkdir()
    preload = {"DASK_DISTRIBUTED__WORKER__PRELOAD": f"['{__name__}']"}
    return {**preload, "DEATH": f"{folder}/{kind}"}


def dask_setup(dask_worker):
    from embedgeom.execution import worker
    from embedgeom.tables import partitions

    run_shard, summarise = worker.run_shard, partitions.summarise

    def die_once(function, after):
        names = {"module": function.__module__.rpartition(".")[2], "function": function.__name__}
        with suppress(FileExistsError):
            Path(os.environ["DEATH"].format(**names)).touch(exist_ok=False)
            after()
            os.kill(os.getpid(), signal.SIGKILL)

    def run_or_die(shard, context, record):
        function = shard.args[0].function if shard.function is worker.call_step else shard.function
        die_once(function, after=lambda: run_shard(shard, context, None))
        return run_shard(shard, context, record)

    def summarise_or_die(frame, schema):
        die_once(summarise, after=lambda: None)
        return summarise(frame, schema)

    worker.run_shard, partitions.summarise = run_or_die, summarise_or_die


def _arm(action, count, pattern):
    from embedgeom.storage.store import ZarrStore

    matches, is_full = itertools.count(1), False

    def before_write(path):
        nonlocal is_full
        if re.search(pattern, str(path)) and next(matches) == int(count):
            is_full = action == "ENOSPC"
            if not is_full:
                os.kill(os.getpid(), signal.Signals[action])
        if is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    save = ZarrStore.save

    def save_remotely(store, name, value):
        if "://" in store.url:
            before_write(f"{store.url}/{name}")
        save(store, name, value)

    ZarrStore.save = save_remotely
    # Each local file, Zarr's included, is written under another name and then renamed.
    sys.addaudithook(lambda event, args: event == "os.rename" and before_write(args[1]))


if __name__ == "__main__":
    from embedgeom.cli import main

    if os.environ["FAULT"]:
        _arm(*os.environ["FAULT"].split())
    main()
