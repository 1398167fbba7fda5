"""The `autotune` command, and its exit statuses: 0 done, 1 a check failed, 2 bad input."""

import os
import sys
import time
import warnings
from collections.abc import Sequence

import click

import autotune
from autotune.cli import bench, cache, devices, explain, export, fleet, inspect, options, service, tune, verify
from autotune.cli import run as run_command
from autotune.errors import AutotuneError, CheckError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(autotune.__version__, prog_name="autotune")
def app() -> None:
    """Tune a neural network's kernels for this machine, and run each layer on the fastest backend."""


_ON_A_MODEL = (inspect.inspect, tune.tune, run_command.run, bench.bench, explain.explain, export.export)
_OTHERS = (devices.devices, verify.verify, tune.replay, cache.cache, service.serve, fleet.scheduler, fleet.worker)
for command in (*_ON_A_MODEL, *_OTHERS):
    app.add_command(command)


def _fail(message: object, status: int) -> int:
    line = "".join(c if c.isprintable() else " " for c in str(message))
    click.echo(f"autotune: {' '.join(line.split())}", err=True)
    return status


def run(arguments: Sequence[str] | None = None, started: float | None = None) -> int:
    """A budget counts from `started`, by `time.monotonic`. Commands find it as their context's `obj`."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: options.note(str(message))
            return int(app.main(arguments, "autotune", standalone_mode=False, obj=started or time.monotonic()) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.UsageError as error:
        where = error.ctx.command_path if error.ctx else "autotune"
        return _fail(f"{error.format_message()} See `{where} --help`.", 2)
    except CheckError as error:
        return _fail(error, 1)
    except AutotuneError as error:
        return _fail(error, 2)
    except MemoryError:
        return _fail("out of memory; use a smaller input shape", 2)
    except (click.Abort, KeyboardInterrupt):
        if (sys.argv[1:] if arguments is None else list(arguments))[:1] in (["verify"], ["bench"]):
            return _fail("interrupted", 130)
        return _fail("interrupted; a tune's results so far are saved, and the same command resumes it", 130)
    except BrokenPipeError:  # the reader of a pipe has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        file = f": {error.filename}" if error.filename else ""
        return _fail(f"{error.strerror or error}{file}; check and try again", 2)
