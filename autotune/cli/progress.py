"""A tune's progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
from typing import Any

import click
from tqdm import tqdm

from autotune.reports.tables import printable
from autotune.tuning.report import Progress

LOG_SECONDS = 10


class Display(Progress):
    def __init__(self) -> None:
        self.started = click.get_current_context().obj
        self._bar: Any = None
        self._logged = ("", 0.0)

    def note(self, message: str) -> None:
        tqdm.write(f"Note: {printable(message)}.", file=sys.stderr)

    def update(self, stage: str, elapsed: float, allowed: float, trials: int) -> None:
        text = f"{stage}, {trials} trials, {max(allowed - elapsed, 0):.0f} s left"
        if sys.stderr.isatty():
            if self._bar is None:
                layout = "{percentage:3.0f}%|{bar:30}| {desc}"
                self._bar = tqdm(total=max(allowed, 1e-3), bar_format=layout, leave=False, file=sys.stderr)
            self._bar.n = min(elapsed, self._bar.total)
            self._bar.set_description_str(text)
        elif stage != self._logged[0] or elapsed > self._logged[1] + LOG_SECONDS:
            self._logged = (stage, elapsed)
            print(f"{elapsed:4.0f} s: {text}", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
