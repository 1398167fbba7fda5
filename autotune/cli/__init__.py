"""The command line. Each command imports what it needs when it runs, so that `--help` and errors are quick."""

import time


def main() -> None:
    started = time.monotonic()
    from autotune.cli.app import run

    raise SystemExit(run(started=started))
