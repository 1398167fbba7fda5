"""The tables of a cache. Every entry is a key and a text, whose lines sort in their own order.

Files, the text form, merging and checksums therefore treat all tables alike, and an entry is decoded only when used.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

from autotune.cache.records import (
    NO_SITE,
    Job,
    Key,
    LossKey,
    ModelKey,
    Pin,
    Record,
    StoredLayer,
    StoredPlan,
    TransferCosts,
    Trial,
)

_SETTING = re.compile(r"(\w+)=(-?\d{1,9}(?!\S)|\S+)")


def json_line(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _mapping(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise TypeError("an entry is not a mapping")
    return value


def config_text(config: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in sorted(config.items()))


@lru_cache(maxsize=4096)
def _settings(text: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, int(v) if v.lstrip("-").isdecimal() else v) for name, v in _SETTING.findall(text))


def parse_config(text: str) -> dict[str, Any]:
    return dict(_settings(text))


def _amount(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError("a time is negative or not finite")
    return float(value)


def numbered(lines: Iterable[str]) -> str:
    return "\n".join(f"{number:06}\t{line}" for number, line in enumerate(lines))


def unnumbered(text: str) -> list[str]:
    pairs = [line.split("\t", 1) for line in text.split("\n")]
    if [int(number) for number, _ in pairs] != list(range(len(pairs))):
        raise ValueError("a line is missing or repeated")
    return [line for _, line in pairs]


def _records_text(records: Sequence[Record]) -> str:
    fields = (
        (str(min(r.place, 9)), r.family, config_text(r.config), f"{r.time_ms:.6g}", f"{r.spread:.2g}", r.source, r.date)
        for r in records
    )
    return "\n".join(sorted(map("\t".join, fields)))


def _records(text: str) -> list[Record]:
    """Where merging has given a key several winners, the fastest comes first."""
    records = []
    for line in text.split("\n"):
        place, family, config, time_ms, spread, source, date = line.split("\t")
        records.append(Record(family, parse_config(config), _amount(time_ms), float(spread), source, int(place), date))
    return sorted(records, key=lambda record: (record.place, record.time_ms or math.inf))


def _union_of_records(a: str, b: str) -> str:
    """Of two measurements of one kernel from one toolchain, the later holds."""
    latest = {}
    for fields in sorted((line.split("\t") for line in f"{a}\n{b}".split("\n")), key=lambda f: (f[6], f)):
        latest[fields[1], fields[2], fields[5]] = "\t".join(fields)
    return "\n".join(sorted(latest.values()))


def _plan_text(plan: StoredPlan) -> str:
    left_out = ("layers",) if plan.weights else ("layers", "weights")
    header = json_line({name: value for name, value in vars(plan).items() if name not in left_out})
    fields = ((layer.site, layer.family, config_text(layer.config), layer.source) for layer in plan.layers)
    return numbered([header, *map("\t".join, fields)])


def _plan(text: str) -> StoredPlan:
    header, *lines = unnumbered(text)
    fields = (line.split("\t") for line in lines)
    layers = tuple(StoredLayer(family, parse_config(config), source, site) for site, family, config, source in fields)
    plan = StoredPlan(layers, **_mapping(header))
    declined, kept = tuple(map(str, plan.declined)), tuple(map(int, plan.in_fp32))
    fusions = {site: str(choice) for site, choice in plan.fusions.items()}
    return replace(plan, declined=declined, flush_period=int(_amount(plan.flush_period)), in_fp32=kept, fusions=fusions)


def _link(text: str) -> TransferCosts:
    return TransferCosts(**{name: v if name == "date" else _amount(v) for name, v in _mapping(text).items()})  # type: ignore[arg-type]


def _pin(text: str) -> Pin:
    pin = Pin(**_mapping(text))
    return Pin(str(pin.family), dict(pin.config), str(pin.date))


def _job(text: str) -> Job:
    job = Job(**_mapping(text))
    budget = None if job.finished_budget is None else _amount(job.finished_budget)
    history = [[_amount(at), int(n), {k: _amount(v) for k, v in shares.items()}] for at, n, shares in job.history]
    job = replace(job, interval_ms=_amount(job.interval_ms), history=history)
    shown = job.report.get("tolerance"), job.report.get("useful_budget"), *job.report.get("latency_ms", {}).values()
    for amount in (amount for amount in (*shown, *job.report.get("unfinished", {}).values()) if amount is not None):
        _amount(amount)
    return replace(job, spent_seconds=_amount(job.spent_seconds), finished_budget=budget, report=dict(job.report))


def _later(a: str, b: str) -> str:
    """By the date in the first line. A plan's copy in format 1 yields to the plan, which has sites. Other ties, and
    entries with no date, go by their text, so the order never matters."""

    def rank(text: str) -> tuple[list[str], bool, str]:
        return re.findall(r'"date":"([^"]*)"', text.partition("\n")[0])[:1], f"\t{NO_SITE}\t" not in text, text

    return max(a, b, key=rank)


def _dataclass_text(value: Any) -> str:
    return json_line(asdict(value))


@dataclass(frozen=True)
class Codec:
    columns: tuple[str, ...]
    encode: Callable[[Any], str]
    decode: Callable[[str], Any]
    key: Callable[..., Any] = str
    merge: Callable[[str, str], str] = _later
    """Commutative, associative and idempotent."""


def _model_key(model: str, machine: str, threads: str, placement: str) -> ModelKey:
    if str(int(threads)) != threads:  # or the entry would not be found by its key
        raise ValueError(threads)
    return ModelKey(model, machine, int(threads), placement)


TABLES = {
    "devices": Codec(("device",), json_line, _mapping),
    "links": Codec(("device",), _dataclass_text, _link),
    "records": Codec(Key._fields, _records_text, _records, Key, _union_of_records),
    "pins": Codec(Key._fields, _dataclass_text, _pin, Key),
    "losses": Codec(LossKey._fields, "{:.3f}".format, _amount, LossKey),
    "graphs": Codec(("model",), numbered, unnumbered),
    "plans": Codec(ModelKey._fields, _plan_text, _plan, _model_key),
    "jobs": Codec(ModelKey._fields, _dataclass_text, _job, _model_key),
}
"""The decisions: all that an application reads, and all that the text form holds."""

TRIALS = Codec((*Key._fields, "candidate"), _dataclass_text, lambda text: Trial(**_mapping(text)), merge=max)
