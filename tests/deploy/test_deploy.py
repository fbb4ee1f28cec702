"""The deployment files are checked, and their commands are run on loopback."""

import configparser
import json
import os
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import distributed  # noqa: F401 (Its settings must load before a test changes one.)
import numpy as np
import pytest
import yaml

import embedgeom
from embedgeom.schemas.errors import InputError
from support.devices import STAND_INS, program

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = [DEPLOY / "kubernetes" / f"{name}.yaml" for name in ("scheduler", "workers", "nightly")]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder with a study, and stand-ins for a card, for `dask cuda worker` and for `srun`."""
    program("g++"), program("openssl")
    x = np.random.default_rng(0).normal(size=(60, 4))
    (tmp_path / "export").mkdir()
    np.save(tmp_path / "export/a.npy", x)
    (tmp_path / "checks.txt").write_text("cka > 0.999\n")
    spaces = "".join(f'[[space]]\nname = "{name}"\nsource = "export/a.npy"\n' for name in "ab")
    (tmp_path / "study.toml").write_text(f'jobs = ["neighbors", "cka"]\n{spaces}')
    programs = tmp_path / "bin"
    programs.mkdir()
    driver = tmp_path / "driver.py"
    driver.write_text("from embedgeom.execution import gpus\ngpus.DRIVER_FILES = (__file__,)\n")
    dask_with_driver = shlex.join([program("dask"), "worker", "--preload", str(driver)])
    for name, script in {
        "dask": f'[ "$1" = cuda ] && shift 2 && exec {dask_with_driver} "$@"\n'
        f'exec {shlex.quote(program("dask"))} "$@"',
        "srun": 'shift 2\nexec "$@"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    folders = [programs, DEPLOY, Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran


@contextmanager
def serving(command):
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


def assert_ran(folder, device):
    results = embedgeom.open_results(folder)
    assert results.table("pairs").cka.tolist() == pytest.approx([1])
    searches = [step for step in results.manifest["steps"] if step["job"] == "neighbors"]
    assert {step["device"] for step in searches} == {device}


def test_scripts_pass_shellcheck():
    scripts = sorted(DEPLOY.glob("*.sh"))
    assert len(scripts) == 4
    run(program("shellcheck"), *scripts)


def test_manifests_pass_the_schema():
    listed = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    assert listed == [each.name for each in MANIFESTS]
    ran = run(program("kubernetes-validate"), "--strict", *MANIFESTS)
    assert ran.stdout.count("passed for resource") == 4


def pod_commands(changes):
    for path in MANIFESTS:
        spec = list(yaml.safe_load_all(path.read_text()))[-1]["spec"]
        pod = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]
        for container in pod.get("initContainers", []) + pod["containers"]:
            words = container["command"] + container["args"]
            for old, new in changes.items():
                words = [word.replace(old, new) for word in words]
            yield words


def is_greeted(port, certs):
    """Whether the scheduler speaks to a client that has the certificate in this folder, or none."""
    context = ssl.create_default_context(cafile="certs/ca.crt")
    context.check_hostname = False
    if certs is not None:
        context.load_cert_chain(f"{certs}/tls.crt", f"{certs}/tls.key")
    with socket.create_connection(("127.0.0.1", port), timeout=60) as plain:
        try:
            with context.wrap_socket(plain) as connection:
                return bool(connection.recv(1))
        except (ssl.SSLError, ConnectionError):
            return False


def test_the_pods_run_a_study_over_tls_and_refuse_strangers(site):
    port = free_port()
    address = f"tls://127.0.0.1:{port}"
    for name in ("certs", "other"):
        run("make-certs.sh", name)
    assert (site / "certs/tls.key").stat().st_mode & 0o077 == 0
    scheduler, worker, doctor, nightly = pod_commands(
        {
            "/certs": f"{site}/certs",
            "/data": str(site),
            "8786": str(port),
            "$(POD_IP)": "127.0.0.1",
            "//embedgeom-scheduler": "//127.0.0.1",
            "--wait-for=4": "--wait-for=1",
        }
    )
    with ExitStack() as stack:
        stack.enter_context(serving(scheduler))
        stack.enter_context(serving(worker))
        assert "tls://127.0.0.1" in run(*doctor).stdout
        run(*nightly)

        stack.enter_context(dask.config.set({"distributed.comm.timeouts.connect": "1s"}))
        for scheme in ("tls", "tcp"):
            with pytest.raises(InputError, match="certificates"):
                embedgeom.run("study.toml", scheduler=address.replace("tls", scheme))
        assert is_greeted(port, "certs")
        assert not is_greeted(port, None)
        assert not is_greeted(port, "other")
    assert_ran(site / "results", "gpu")


def test_the_slurm_job_runs_a_study_and_leaves_no_key_behind(site):
    # The pods' test has a worker run every check.
    (site / "bin/embedgeom").write_text(
        f"#!{sys.executable}\n"
        "from embedgeom import cli\n"
        "from embedgeom.api import doctor\n"
        "doctor.CHECKS = {'cka': doctor.CHECKS['cka']}\n"
        "cli.main()\n"
    )
    (site / "bin/embedgeom").chmod(0o755)
    job = {
        "EMBEDGEOM_DEPLOY": str(DEPLOY),
        "EMBEDGEOM_PORT": str(free_port()),
        "SLURMD_NODENAME": "127.0.0.1",
        "SLURM_CPUS_PER_TASK": "2",
        "SLURM_GPUS_ON_NODE": "1",
        "SLURM_JOB_NUM_NODES": "1",
    }
    ran = run("slurm.sh", "study.toml", "--out", "some results", env=os.environ | job)
    assert "All checks passed" in ran.stdout
    assert_ran(site / "some results", "gpu")
    assert not list(site.glob(".embedgeom-*"))


def test_the_systemd_units_are_valid_and_run_a_study(site):
    for unit in (DEPLOY / "systemd").iterdir():
        text = unit.read_text().replace("/opt/embedgeom/bin/", f"{DEPLOY}/")
        (site / unit.name).write_text(text)
    checked = run(program("systemd-analyze"), "verify", *site.glob("embedgeom.*"))
    assert "embedgeom" not in checked.stderr
    service = configparser.ConfigParser(interpolation=None)
    service.read("embedgeom.service")
    run(*shlex.split(service["Service"]["ExecStart"]), "--device=cpu")
    assert_ran(site / "results", "cpu")
    assert (site / "baseline").readlink().parent.name == "nights"


def test_the_files_that_the_image_copies_install_the_command(tmp_path):
    lines = [line.partition(" ") for line in (DEPLOY / "Dockerfile").read_text().splitlines()]
    arguments = {word: [rest for w, _, rest in lines if w == word] for word, _, _ in lines}
    sent = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for source in (each for line in arguments["COPY"] for each in line.split()[:-1]):
        assert f"!{source}" in sent
        if (ROOT / source).is_dir():
            shutil.copytree(
                ROOT / source, tmp_path / source, ignore=shutil.ignore_patterns("__pyc*")
            )
        else:
            shutil.copy(ROOT / source, tmp_path)
    target = tmp_path / "installed"
    offline = "--no-index --no-deps --no-build-isolation --no-compile"
    env = (
        os.environ
        | {"PIP_TARGET": str(target)}
        | dict(each.split("=") for each in arguments["ARG"])
    )
    install = f"{shlex.quote(sys.executable)} -m {arguments['RUN'][0]} {offline}"
    run("sh", "-c", install, cwd=tmp_path, env=env)
    assert (target / "embedgeom/jobs/kernels/search/cuda.cu").is_file()
    entry, *words = json.loads(arguments["ENTRYPOINT"][0]) + json.loads(arguments["CMD"][0])
    ran = run(target / "bin" / entry, *words, "--help", env=env | {"PYTHONPATH": str(target)})
    assert "Usage: embedgeom doctor" in ran.stdout
