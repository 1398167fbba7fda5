"""A phone that is not attached, decisions for it, and servers on loopback."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from networks import Net

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.backends.opencl.device import OpenclDevice
from autotune.cache import Contents, Job, Record, Store, TransferCosts
from autotune.cache.exchange import to_documents
from autotune.families import default_pick
from autotune.graph.outline import to_outline
from autotune.ops.catalogue import parse_problem
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge, key_of
from autotune.service.app import make_app
from autotune.service.holdings import Holdings
from autotune.service.server import listen, server_config

TOKEN = "a-token-for-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
DATE = "2025-01-01T00:00:00.000Z"
MARKUP = "<script>document.title='owned'</script>"
ARM = CpuDevice("Cortex-A76", "0x41 0xd0b", "neon", 65536, 262144, 4, driver="clang 17", target="aarch64-linux-gnu")
ADRENO = OpenclDevice(
    "QUALCOMM Adreno", "QUALCOMM", "OpenCL 2.0 Adreno(TM) 630", "GPU", 2, 1024, (1024,) * 3, 32768, 4, 1 << 27, "V@415"
)
PHONE = Machine(ARM, ADRENO)
CONVOLUTION = "conv2d 1x16x28x28 out_channels=32 kernel=3 padding=1"


def decisions(device, times, date=DATE):
    """Each problem's default as its measured winner. `times` are milliseconds by problem."""
    contents = Contents()
    contents.devices[device.key] = device.description | {"date": DATE}
    for text, time_ms in times.items():
        pick = default_pick(problem := parse_problem(text), device)
        record = Record(pick.family.name, pick.config, time_ms, 0.01, pick.family.source_digest(device), 0, date)
        contents.records[key_of(problem, device)] = [record]
    return contents


def with_model(contents, name, machine, channels):
    net = Net(name)
    model = Model(net.done(net.conv(net.conv(net.input("x", (1, 8, 12, 12)), 16, 3), channels, 3)))
    planned = decide(model, machine, "auto", Knowledge(Contents(), shipped=False))
    for device in machine.devices.values():
        contents = contents.merged(decisions(device, {problem.text: 0.5 for problem in planned.network.distinct}))
    report = {"devices": {}, "problems": 2, "latency_ms": {"tuned": 1.0, "untuned": 3.0}}
    key, report = model.key(machine, "auto"), report | {"max_error": 0.0, "operators": []}
    contents.graphs[model.digest], contents.plans[key] = to_outline(model.graph), planned.stored()
    contents.jobs[key] = Job(name, 1.0, 1.0, report=report, interval_ms=0.0, date=DATE)
    return contents


def fleet(own_cpu):
    """This machine's CPU and the phone, whose GPU is the faster for the large product alone."""
    contents = decisions(own_cpu, {"matmul 64x48x96": 0.25, f"{CONVOLUTION} post=add:c,relu": 0.5})
    contents = contents.merged(decisions(ARM, {"matmul 512x512x512": 9.0, "matmul 8x8x8": 0.01}))
    contents = contents.merged(decisions(ADRENO, {"matmul 512x512x512": 2.0, "matmul 8x8x8": 0.005}))
    contents.links[ADRENO.key] = TransferCosts(0.1, 0.1, 0.2, 0.2, 0.05, 0.3, DATE)
    return with_model(with_model(contents, MARKUP, PHONE, 24), "second", Machine(own_cpu), 40)


def save(path, contents):
    with Store(path).editing() as (held, _):
        for name, rows in contents.rows.items():
            held.rows[name].update(rows)
    return path


def upload_of(contents):
    (document,) = to_documents(contents)
    return json.loads(json.dumps(document))


@contextmanager
def in_thread(cache, token=TOKEN, spaces=None):
    """Yields a client with a `url`."""
    server = uvicorn.Server(server_config(make_app(Holdings(cache, shipped=False), token, spaces or {})))
    listener = listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    try:
        with http_client(url) as client:
            client.get("/healthz").raise_for_status()
            yield client
    finally:
        server.should_exit = True
        thread.join(60)


def http_client(url):
    client = httpx.Client(base_url=url, timeout=60, trust_env=False)
    client.url = url
    return client


@contextmanager
def in_process(cache, *options, **environment):
    """Yields the process of `autotune serve`, with a `url`."""
    command = [sys.executable, "-m", "autotune", "serve", "--port", "0", "--json", "--cache", cache, *options]
    environment = os.environ | {"AUTOTUNE_TOKEN": TOKEN} | environment
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            server.url = json.loads(server.stdout.readline() or pytest.fail(server.stderr.read()))["url"]
            yield server
        finally:
            server.kill()
