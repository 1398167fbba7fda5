"""The one command for whoever has a GPU. It runs from a checkout, and needs no network.

    python benchmarks/gpu.py --output gpu-results

On torch's device and on OpenCL, it tunes three networks and races them against eager torch under a CUDA graph. Then it
times dist and the sparse operators beside torch's, and runs the contract tests. Each of these pieces is a process of
its own, so one that fails or hangs loses no other.

A call ends within --minutes, and the same command goes on from there. It exits with 3 while pieces are left, and then
with 1 if any has failed. The folder gets results.md, results.json, log.txt and the cache gpu.atc.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
MODELS = ("espnetv2", "resnet18", "crnn")
OPERATORS = ("dist", "spmm", "sddmm", "spgemm", "spsm")
SHARES = {"torch": 0.5, "opencl": 1}  # of --budget: OpenCL has tiles to search
OPERATOR_SHARE = 0.15
NEEDED = "torch numpy scipy cachetools cloudpickle joblib ml_dtypes optuna platformdirs tabulate threadpoolctl yaml"
STARTING_SECONDS, TESTING_SECONDS = 30, 120
MORE_TO_DO = 3

Results = dict[str, dict[str, Any]]
"""By piece: its `status`, its `seconds`, and perhaps `lines` of text and the `rows` of a `table`."""


def pieces_of(models: list[str], budget: float) -> dict[str, float]:
    """Each with the seconds that it may tune or test for, the most valuable first."""
    pieces = {"devices": 0.0}
    for side, share in SHARES.items():
        for model in models:
            pieces |= {f"tune:{side}:{model}": share * budget, f"race:{side}:{model}": 0}
    pieces |= {f"operator:{op}": OPERATOR_SHARE * budget for op in OPERATORS}
    return pieces | {f"tests:{side}": TESTING_SECONDS for side in SHARES}


def run_piece(name: str, budget: float, limit: float, given: argparse.Namespace) -> dict[str, Any] | None:
    """None if it is past the limit."""
    answer, started = given.output / "piece.json", time.monotonic()
    request = {"piece": name, "budget": budget, "device": given.device, "opencl": given.opencl, "answer": str(answer)}
    command = [sys.executable, "-u", str(ROOT / "benchmarks" / "gpu_pieces.py"), json.dumps(request)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))}
    answer.unlink(missing_ok=True)
    with (given.output / "log.txt").open("a") as log:
        print(f"\n== {name}", file=log, flush=True)
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit)
            status = process.poll()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its workers
            process.wait()
    if answer.exists():  # a driver may still crash or hang as the process ends
        found = json.loads(answer.read_text())
        answer.unlink()
    elif status is None:
        return None
    else:
        found = {"status": "failed", "lines": [f"its process ended with status {status}; see log.txt"]}
    return found | {"seconds": round(time.monotonic() - started)}


def as_markdown(pieces: list[str], results: Results) -> str:
    from tabulate import tabulate

    lines, tables = [], dict[str, list[dict[str, Any]]]()
    for name in pieces:
        found = results.get(name, {"status": "not run yet"})
        taken = f" in {found['seconds']} s" if "seconds" in found else ""
        lines += [f"- `{name}`: {found['status']}{taken}", *(f"  - {line}" for line in found.get("lines", ()))]
        if found.get("rows"):
            tables.setdefault(found["table"], []).extend(found["rows"])
    parts = [f"{title}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.3g')}" for title, rows in tables.items()]
    return "\n\n".join([*parts, "\n".join(lines)]) + "\n"


def save(folder: Path, pieces: list[str], results: Results) -> None:
    for name, text in (("results.json", json.dumps(results, indent=1)), ("results.md", as_markdown(pieces, results))):
        (draft := folder / f"{name}.new").write_text(text, encoding="utf-8")
        draft.replace(folder / name)


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--device", help="torch's device; by default its accelerator. torch:separate rehearses")
    parser.add_argument("--opencl", default="opencl", help="the OpenCL device; cpu leaves OpenCL out")
    parser.add_argument("--budget", type=float, default=150, help="seconds for each tune on OpenCL; torch gets half")
    parser.add_argument("--minutes", type=float, default=9, help="within which this call ends")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="such as 'race:*' or '*:crnn'")
    parser.add_argument("--again", action="store_true", help="also run pieces that have passed or failed before")
    parser.add_argument("--output", type=lambda text: Path(text).resolve(), default="gpu-results")
    given = parser.parse_args()
    if missing := [name for name in NEEDED.split() if not find_spec(name)]:
        parser.exit(2, f"gpu.py: {', '.join(missing)} cannot be imported; pip install '.[torch,sparse]'\n")
    if not any(fnmatch(name, pattern) for name in pieces_of(given.models, 0) for pattern in given.only):
        parser.exit(2, f"gpu.py: --only matches none of {', '.join(pieces_of(given.models, 0))}\n")
    return given


def main() -> int:
    given = parsed_arguments()
    deadline, pieces = time.monotonic() + 60 * given.minutes - 2, pieces_of(given.models, given.budget)
    given.output.mkdir(parents=True, exist_ok=True)
    stored = given.output / "results.json"
    results: Results = json.loads(stored.read_text(encoding="utf-8")) if stored.exists() else {}
    wanted = [name for name in pieces if any(fnmatch(name, pattern) for pattern in given.only)]
    for name in (name for name in wanted if given.again or name == "devices"):
        results.pop(name, None)
    has_worked, shown = False, list(dict.fromkeys([*pieces, *results]))
    for name in [name for name in wanted if name not in results]:
        left, allowed = deadline - time.monotonic(), 2 * pieces[name] + 6 * STARTING_SECONDS
        # A tune goes on from its cache, so it may use any time that is left. Other pieces would start again.
        if has_worked and left < STARTING_SECONDS + (pieces[name] if not name.startswith("tune") else STARTING_SECONDS):
            break
        print(f"{name} ...", end=" ", flush=True)
        if not (found := run_piece(name, pieces[name], min(left, allowed), given)) and has_worked and left < allowed:
            print("is left for the next call")
            break
        results[name] = found or {"status": "failed", "lines": [f"stopped after {min(left, allowed):.0f} s"]}
        print(results[name]["status"], flush=True)
        save(given.output, shown, results)
        if name == "devices" and results[name]["status"] == "failed":
            print(f"gpu.py: {results[name]['lines'][0]}", file=sys.stderr)
            return 2
        has_worked |= name != "devices"
    save(given.output, shown, results)
    print(f"\n{as_markdown(shown, results)}\nWrote {given.output}")
    if waiting := [name for name in wanted if name not in results]:
        print(f"Pieces left: {len(waiting)}. The same command goes on{', without --again' * given.again}")
        return MORE_TO_DO
    return int(any(results[name]["status"] == "failed" for name in wanted))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the piece ends too
    sys.exit(main())
