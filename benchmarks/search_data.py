"""The recorded spaces that the search benchmarks share, and their common arguments."""

import argparse
import zipfile
from pathlib import Path

from autotune.tuning.replay import RecordedSpace, read_space

CLBLAST = "Adreno_730_tuning_results.zip"
CONVOLUTIONS = [f"convolution_milo-{gpu}.json.gz" for gpu in ("A100", "A4000", "MI250X")]
SIX = [*CONVOLUTIONS, "gemm-RTX_2080_Ti.json.gz", "pnpoly-RTX_2080_Ti.json.gz", f"{CLBLAST}/clblast_xgemm_1_32.json"]

# The model's constants were chosen with seeds below this one.
FIRST_SEED = 1000


def parser(description: str | None, seeds: int) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("folder", type=Path, help="the folder of recorded spaces; docs/search.md lists its files")
    arguments.add_argument(
        "--seeds", type=lambda count: range(FIRST_SEED, FIRST_SEED + int(count)), default=str(seeds), metavar="COUNT"
    )
    return arguments


def read_spaces(folder: Path, names: list[str]) -> list[RecordedSpace]:
    return [read_space(folder / name) for name in names]


def held_out(folder: Path) -> list[RecordedSpace]:
    """Every other CLBlast space with more than 100 points."""
    with zipfile.ZipFile(folder / CLBLAST) as archive:
        members = sorted(Path(name).name for name in archive.namelist() if name.endswith(".json"))
    spaces = read_spaces(folder, [f"{CLBLAST}/{name}" for name in members if f"{CLBLAST}/{name}" not in SIX])
    return [space for space in spaces if len(space.candidates) > 100]
