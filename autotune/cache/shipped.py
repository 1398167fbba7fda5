"""The tunings that come with the package: `cache/*.tsv`, one file per device, sorted for review.

The first line describes the device. Each other line is a winner: cores, problem, family, configuration, milliseconds.
"""

import json
from functools import cache

from autotune.cache.records import Key, Record
from autotune.cache.store import Contents
from autotune.paths import DATA


def to_text(contents: Contents, device: str) -> str:
    lines = []
    for key, (record, *_) in contents.records.items():
        if key.device == device:
            config = " ".join(f"{name}={value}" for name, value in sorted(record.config.items()))
            lines.append("\t".join((key.cores, key.problem, record.family, config, f"{record.time_ms:.4g}")))
    description = {name: value for name, value in contents.devices[device].items() if name != "library"}
    return "\n".join([f"# {json.dumps({'key': device, **description}, sort_keys=True)}", *sorted(lines), ""])


def from_text(text: str, into: Contents) -> None:
    header, *lines = text.splitlines()
    description = json.loads(header.removeprefix("# "))
    device = description.pop("key")
    into.devices[device] = description
    for line in lines:
        cores, problem, family, settings, time_ms = line.split("\t")
        pairs = (setting.split("=") for setting in settings.split())
        config = {name: int(value) if value.isdigit() else value for name, value in pairs}
        into.records[Key(device, cores, problem)] = [Record(family, config, float(time_ms), 0, "")]


@cache
def shipped_contents() -> Contents:
    contents = Contents()
    for path in sorted((DATA / "cache").glob("*.tsv")):
        from_text(path.read_text(encoding="utf-8"), contents)
    return contents
