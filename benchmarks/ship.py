"""Writes the winners of caches into `cache/`, one file for each device. What a file holds besides stays in it.

python benchmarks/ship.py FILE.atc [FILE.atc ...]
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

from autotune.cache import Contents, Store
from autotune.cache.text import shipped_contents, to_text
from autotune.paths import DATA

TUNED_ONLY = {"strassen"}  # an untuned model would borrow its larger weights with no measurement of the gain

if __name__ == "__main__":
    merged = shipped_contents()
    for path in sys.argv[1:]:
        merged = merged.under(Store(Path(path).absolute()).read_whole())
    for device in {key.device for key in merged.records}:
        own = Contents()
        own.devices[device] = merged.devices[device]
        own.losses.update({key: loss for key, loss in merged.losses.items() if key.device == device})
        for key, records in merged.records.items():
            winner = next((record for record in records if record.family not in TUNED_ONLY), None)
            if key.device == device and winner and winner.time_ms:  # they serve as hints on any compiler or driver
                fingerprint = f"{winner.source}//".split("/")[2]
                own.records[key] = [replace(winner, spread=0, source=f"-/-/{fingerprint}", date="-")]
        name = re.sub(r"\W+", "-", merged.devices[device]["name"]).strip("-").lower()
        backend, _, identity = device.partition("-")
        (DATA / "cache" / f"{backend}-{name}-{identity[:6]}.tsv").write_text(to_text(own), encoding="utf-8")
