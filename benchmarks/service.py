"""`/v1/choose` under load, on a large cache that is being uploaded to. It needs wrk, the serve extra and Linux.

python benchmarks/service.py [--seconds 60] [--entries 100000] [--untuned 200]

Queries are drawn evenly from all the entries, so few are repeats. One in twenty is one of the `--untuned` shapes. One
upload follows another, each with ten new problems and ten that were measured again, and is then asked for.
"""

import argparse
import json
import os
import random
import re
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from pathlib import Path
from statistics import median

from autotune.backends.machine import find_machine
from autotune.cache import Contents, Key, Record, Store
from autotune.cache.client import Client
from autotune.cache.records import now
from autotune.families import default_pick
from autotune.ops import make_problem

CONNECTIONS, UPLOADED = 32, 10
SCRIPT = """
local requests, turn = {}, 0
init = function(arguments)
  for body in io.lines(arguments[1]) do
    requests[#requests + 1] = wrk.format("POST", "/v1/choose", {["Content-Type"] = "application/json"}, body)
  end
end
request = function()
  turn = turn % #requests + 1
  return requests[turn]
end
done = function(summary, latency)
  local e = summary.errors
  print(string.format("result %d %d %d %d %d", summary.requests, summary.duration,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end
"""

CPU, generator = find_machine("cpu").cpu, random.Random(0)
PICK = default_pick(make_problem("matmul", (128, 128, 128)), CPU)
RANKING = [
    Record(PICK.family.name, PICK.config | {"block_kib": kib}, 1, 0, PICK.family.source_digest(CPU), place)
    for place, kib in enumerate((16, 64, 256, 1024))
]


def shapes(count: int) -> list[tuple[int, ...]]:
    found: dict[tuple[int, ...], None] = {}
    while len(found) < count:
        found[tuple(generator.randrange(128, 2048) for _ in range(3))] = None
    return list(found)


def key(shape: tuple[int, ...]) -> Key:
    return Key(CPU.key, CPU.core_set, "matmul {}x{}x{}".format(*shape))


def query(shape: tuple[int, ...]) -> str:
    return json.dumps({"op": "matmul", "shape": shape, "device": CPU.key})


def resident_mib(process: subprocess.Popen[str]) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


def upload(url: str, measured: list[tuple[int, ...]], time_ms: int) -> float:
    """Returns its seconds, having checked that it is served."""
    contents, started = Contents(), time.perf_counter()
    contents.records.update({key(s): [replace(r, time_ms=time_ms, date=now()) for r in RANKING] for s in measured})
    assert Client(url).push(contents) == len(contents.records)
    seconds, opener = time.perf_counter() - started, urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{url}/v1/choose", query(measured[-1]).encode()) as response:
        assert json.load(response)["time_ms"] == time_ms
    return seconds


def load(folder: Path, url: str, server: subprocess.Popen[str], held: list[tuple[int, ...]], seconds: int) -> None:
    command = f"wrk -t1 -c{CONNECTIONS} -d{seconds}s -s {folder}/load.lua {url} -- {folder}/queries"
    uploads, memory, started = [], {}, time.monotonic()
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as wrk:
        while wrk.poll() is None:
            uploads.append(upload(url, shapes(UPLOADED) + generator.sample(held, UPLOADED), len(uploads) + 2))
            memory.setdefault(int(time.monotonic() - started) // 10 * 10, resident_mib(server))
        requests, duration, errors, half, most = map(int, wrk.communicate()[0].rpartition("result")[2].split())
    print(f"{requests / duration * 1e6:,.0f} requests a second, {errors} errors")
    print(f"Latency: median {half / 1e3:.1f} ms, 99th percentile {most / 1e3:.0f} ms")
    print(f"{len(uploads)} uploads of {2 * UPLOADED} problems, median {1e3 * median(uploads):.0f} ms")
    print("Resident MiB:", ", ".join(f"{mib:.0f} at {at} s" for at, mib in memory.items()))


def main(folder: Path, seconds: int, entries: int, untuned: int) -> None:
    held, store = shapes(entries + untuned), Store(folder / "served.atc")
    held, others = held[:entries], held[entries:]
    store.open_for_tuning({CPU.key: CPU.description})
    store.save(records={key(shape): RANKING for shape in held})
    asked = held + generator.choices(others, k=entries // 19 if others else 0)
    (folder / "queries").write_text("\n".join(map(query, generator.sample(asked, len(asked)))))
    (folder / "load.lua").write_text(SCRIPT)
    os.environ["AUTOTUNE_TOKEN"] = secrets.token_hex()
    command = [sys.executable, "-m", "autotune", "serve", "--port", "0", "--json", "--cache", str(store.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            load(folder, json.loads(server.stdout.readline())["url"], server, held, seconds)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--untuned", type=int, default=200)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), **vars(parser.parse_args()))
