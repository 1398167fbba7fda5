"""Writes the winners of caches into `cache/`, one file for each device. What a file holds besides stays in it.

python benchmarks/ship.py FILE.atc [FILE.atc ...]
"""

import re
import sys
from pathlib import Path

from autotune.cache import Store
from autotune.cache.shipped import shipped_contents, to_text
from autotune.paths import DATA

if __name__ == "__main__":
    merged = shipped_contents()
    for path in sys.argv[1:]:
        contents = Store(Path(path).absolute()).read()
        merged.devices |= contents.devices
        merged.records |= contents.records
    for device in {key.device for key in merged.records}:
        name = re.sub(r"\W+", "-", merged.devices[device]["name"]).strip("-").lower()
        backend, _, identity = device.partition("-")
        (DATA / "cache" / f"{backend}-{name}-{identity[:6]}.tsv").write_text(to_text(merged, device), encoding="utf-8")
