import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from boards import wait_for
from networks import Net

import autotune
from autotune.cli.app import run

ROOT = str(Path(autotune.__file__).parents[1])
PATIENCE = 120
# So few configurations that a search ends by itself, whatever the load on the machine.
SPACES = """
cpu/pointwise: {mr: [5, 7], nv: 1, merge: 1, prefetch: 0, order: pixels, block_kib: 64, threads: 1}
opencl/pointwise: {lanes: 4, mr: 2, nv: 1, merge: 1, kv: 1, input: buffer, weights: steps, split_k: 1, stage: 0,
                   order: pixels, group_columns: 1, group_rows: 4}
"""


class Processes:
    """Schedulers and workers, all on loopback. The workers' locks are in a folder of their own."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *arguments, **environment):
        log = self.folder / f"{len(self.started)}.log"
        environment = os.environ | {"TMPDIR": str(self.folder), "PYTHONPATH": ROOT} | environment
        with log.open("w") as file:
            line = [sys.executable, "-m", *map(str, arguments)]
            process = subprocess.Popen(line, stdout=file, stderr=file, env=environment, cwd=self.folder)
        process.said = log.read_text
        self.started.append(process)
        return process

    def stock_scheduler(self):
        file = self.folder / "scheduler.json"
        local = ("--host", "127.0.0.1", "--port", 0, "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
        self.start("dask", "scheduler", *local, "--scheduler-file", file, PYTHONPATH="")
        wait_for(lambda: file.exists() and file.read_text().endswith("}"), PATIENCE)
        return json.loads(file.read_text())["address"]

    def scheduler(self, *options):
        process = self.start("autotune", "scheduler", "--port", 0, *options)
        process.address = wait_for(lambda: process.said().endswith("\n") and process.said().strip(), PATIENCE)
        return process

    def workers(self, address, *options, **environment):
        started = [self.start("autotune", "worker", "--scheduler", address, *o, **environment) for o in options]
        wait_for(lambda: all("offers" in w.said() or w.poll() is not None for w in started), PATIENCE)
        assert all(worker.poll() is None for worker in started), [worker.said() for worker in started]
        return started

    def close(self):
        for process in self.started:
            process.kill()
            process.wait()


@pytest.fixture
def processes(tmp_path):
    yield (processes := Processes(tmp_path))
    processes.close()


@pytest.fixture
def spaces(tmp_path):
    (tmp_path / "spaces.yaml").write_text(SPACES)
    return tmp_path / "spaces.yaml"


@pytest.fixture
def chain(tmp_path):
    """Makes a file of matrix products with these widths."""

    def chain(name, *widths):
        net = Net(name)
        x = net.input("x", (24, widths[0]))
        for width in widths[1:]:
            x = net.add("matmul", x, net.random(net.shapes[x][1], width))
        autotune.save_onnx(net.done(x), tmp_path / f"{name}.onnx")
        return tmp_path / f"{name}.onnx"

    return chain


@pytest.fixture
def call(capsys):
    """A command's JSON, or the last thing that it said."""

    def call(*arguments, status=0):
        found = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert found == status and "Traceback" not in err, err
        return err.splitlines()[-1] if status else json.loads(out) if "--json" in arguments else out

    return call


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Gives the options for a member of the fleet, or for a stranger whom another authority signed."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, *signer):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        line = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *signer]
        subprocess.run(line, cwd=folder, check=True, capture_output=True)

    for authority, holder in (("ca", "member"), ("other", "stranger")):
        make(authority, "-addext", "keyUsage=keyCertSign")
        make(holder, "-CA", f"{authority}.pem", "-CAkey", f"{authority}.key", "-addext", "basicConstraints=CA:FALSE")

    def options(holder="member", trusts="ca", key=None):
        files = (f"{trusts}.pem", f"{holder}.pem", f"{key or holder}.key")
        pairs = zip(("--tls-ca-file", "--tls-cert", "--tls-key"), files, strict=True)
        return [part for option, name in pairs for part in (option, folder / name)]

    return options
