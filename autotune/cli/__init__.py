"""The command line. Each command imports what it needs when it runs, so that `--help` and errors are quick."""

import time

STARTED = time.monotonic()


def main() -> None:
    from autotune.cli.app import run

    raise SystemExit(run())
