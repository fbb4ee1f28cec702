"""One study on workers that share nothing but an S3 server, under TLS, with one killed part-way.

    sudo python benchmarks/namespaces.py [--rows 20000] [--workers 3]

It needs Linux, iproute2, util-linux and SeaweedFS's `weed`. The scheduler, the S3 server and the
client stand in one new network namespace, and each worker in another, with a private file system
in place of the study's folder. None has a route out, and the host's network is left as it is.
The goal: the tables equal a local run's.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from shapes import clustered

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))

HUB = "192.0.2.1"
SCHEDULER = f"tls://{HUB}:8786"
DASK = [sys.executable, "-m", "dask"]
JOBS = ["dimension", "curvature", "health", "compactness", "spectrum", "graph", "cka", "mutual_knn"]


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def build_network(name, n_workers, stack):
    """A bridge in the namespace `name`, and a namespace on it for each worker."""

    def add(namespace):
        ip(f"netns add {namespace}")
        stack.callback(ip, f"netns delete {namespace}")
        ip(f"-n {namespace} link set lo up")

    add(name)
    ip(f"-n {name} link add hub up type bridge")
    ip(f"-n {name} address add {HUB}/24 dev hub")
    for at in range(n_workers):
        add(own := f"{name}-{at}")
        ip(f"-n {name} link add port{at} type veth peer name eth0 netns {own}")
        ip(f"-n {name} link set port{at} master hub up")
        ip(f"-n {own} address add {worker_host(at)}/24 dev eth0")
        ip(f"-n {own} link set eth0 up")


def worker_host(at):
    return f"192.0.2.{10 + at}"


def start(line, log, stack, **options):
    """A process in a group of its own, which ends with the stack."""
    output = stack.enter_context(log.open("w"))
    process = subprocess.Popen(line, stdout=output, stderr=output, process_group=0, **options)
    stack.callback(kill, process)
    return process


def kill(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def start_worker(namespace, at, folder, stack):
    """It finds an empty folder, its own, where the others have theirs and the client its files."""
    private = folder / "private"
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    options = f"--host {worker_host(at)} --nthreads 1 --memory-limit 2GB --no-nanny --no-dashboard"
    line = ["ip", "netns", "exec", f"{namespace}-{at}", *hide, *DASK, "worker", SCHEDULER]
    environment = os.environ | {"TMPDIR": str(private)}
    return start([*line, *options.split()], folder / f"worker-{at}.log", stack, env=environment)


def write_study(n_rows):
    """Two spaces on the server, with shuffled ids. One has duplicates."""
    import fsspec
    import pandas as pd

    names = [f"item{row}" for row in np.random.default_rng(0).permutation(n_rows)]
    items = pd.DataFrame({"item": names, "label": np.arange(n_rows) // 20})
    items.to_parquet("s3://bucket/items.parquet")
    for seed, name in enumerate("ab"):
        rows = clustered(n_rows, 64, seed)
        rows[: 100 * seed] = rows[n_rows - 100 * seed :]
        with fsspec.open(f"s3://bucket/{name}.npy", "wb") as file:
            np.save(file, rows)
    spaces = {name: f"s3://bucket/{name}.npy" for name in "ab"}
    return {"study": spaces, "items": "s3://bucket/items.parquet", "jobs": JOBS, "device": "cpu"}


def kill_part_way(client, victim, host, after, is_over):
    """Once it has finished some shards and is busy with another. Returns how many it finished."""
    while not is_over.wait(0.05):
        counts = client.run(
            lambda dask_worker: (
                dask_worker.state.executed_count,
                len(dask_worker.state.executing),
            ),
            workers=[each for each in client.nthreads() if f"//{host}:" in each],
        )
        if any(done >= after and busy for done, busy in counts.values()):
            kill(victim)
            return max(counts.values())[0]
    raise RuntimeError("The run ended before a worker could be killed. Raise --rows.")


def inside(namespace, folder, options, stack):
    from distributed import Client

    import embedgeom
    from support.object_store import ObjectStore
    from support.studies import assert_same_tables, shards

    private = folder / "private"
    (private / "server").mkdir(parents=True)
    server = ObjectStore(private / "server", HUB)
    os.environ.update(server.env)
    server.start()
    stack.callback(server.kill)
    line = [*DASK, "scheduler", "--host", SCHEDULER, "--no-dashboard"]
    start([*line, "--dashboard-address", "127.0.0.1:0"], folder / "scheduler.log", stack)
    workers = [start_worker(namespace, at, folder, stack) for at in range(options.workers)]
    study = write_study(options.rows)
    expected = embedgeom.run(**study, out=private / "local")

    client, is_over = stack.enter_context(Client(SCHEDULER, timeout=120)), threading.Event()
    client.wait_for_workers(options.workers, timeout=120)
    assert all(address.startswith("tls://") for address in client.nthreads())
    assert not any(client.run(os.path.exists, private / "local").values())
    networks = client.run(os.readlink, "/proc/self/ns/net").values()
    assert len({os.readlink("/proc/self/ns/net"), *networks}) == options.workers + 1
    with ThreadPoolExecutor(1) as pool:
        after = shards(expected) // (4 * options.workers)
        killed = pool.submit(kill_part_way, client, workers[0], worker_host(0), after, is_over)
        started = time.perf_counter()
        try:
            found = embedgeom.run(**study, out="s3://bucket/results", scheduler=SCHEDULER)
        finally:
            is_over.set()
    print(f"{shards(found)} shards in {time.perf_counter() - started:.0f} s")
    print(f"Killed a worker after {killed.result()} tasks; {len(client.nthreads())} were left")
    assert_same_tables(found, expected)
    print(f"All {len(expected.tables)} tables equal a local run's")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=3, choices=range(2, 65), metavar="2..64")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        if options.inside:
            return inside(options.inside[0], Path(options.inside[1]), options, stack)
        folder, name = Path(stack.enter_context(TemporaryDirectory())), f"embedgeom-{os.getpid()}"
        certs = folder / "certs"
        subprocess.run([ROOT / "deploy/make-certs.sh", certs, "1"], check=True, capture_output=True)
        build_network(name, options.workers, stack)
        line = ["ip", "netns", "exec", name, ROOT / "deploy/with-tls.sh", certs, sys.executable]
        line += [__file__, *sys.argv[1:], "--inside", name, folder]
        run = stack.enter_context(subprocess.Popen(line))
        stack.callback(run.terminate)
        if run.wait():
            for log in sorted(folder.glob("*.log")):
                print(f"{log.name} ends:\n{log.read_text()[-1500:]}", file=sys.stderr)
        return run.returncode


if __name__ == "__main__":
    sys.exit(main())
