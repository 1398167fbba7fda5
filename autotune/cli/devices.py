"""`autotune devices`"""

from functools import partial
from typing import TYPE_CHECKING

import click

from autotune.cli import options
from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.backends.device import Device


@click.command()
@partial(options.any_device, local="Whose devices to list. The default is this machine.")
@options.as_json
def devices(device: str, as_json: bool) -> None:
    """List the devices that can be tuned."""
    from autotune.remote.address import is_remote
    from autotune.reports.tables import printable, table

    found, advice = _remote(device) if is_remote(device) else _local(device)
    fields = ("backend", "kind", "name", "summary", "driver", "key")
    rows = [{"device": name} | {field: getattr(one, field) for field in fields} for name, one in found.items()]
    if as_json:
        if is_remote(device) and advice:
            options.note(advice)
        options.print_json({"devices": rows})
        return
    listed = [[name, one.kind, one.name, one.summary] for name, one in found.items()]
    click.echo(table(["Device", "Kind", "Name", "Details"], listed))
    if not any(one.kind == "GPU" for one in found.values()):
        click.echo(f"\nNo GPU was found. {printable(advice[:1].upper() + advice[1:])}".rstrip(". ") + ".")


def _local(name: str) -> tuple[dict[str, "Device"], str]:
    from autotune.backends.machine import attached_devices, find_machine
    from autotune.backends.opencl.device import GPU_DRIVER_HELP

    if name != "auto":
        raise InputError(
            f"{name!r} is not a remote device; give ssh://user@host or adb://SERIAL, or leave out --device"
        )
    found: dict[str, Device] = {"cpu": find_machine("cpu").cpu}
    found |= attached_devices()
    return found, f"if there is one, {GPU_DRIVER_HELP}"


def _remote(name: str) -> tuple[dict[str, "Device"], str]:
    from autotune.remote.address import Address
    from autotune.remote.board import connect, opencl_devices

    board, stem = connect(Address.parse(name)), name.partition("#")[0]
    others, why_none = opencl_devices(board)
    found: dict[str, Device] = {f"{stem}#cpu": board.cpu}
    return found | {f"{stem}#opencl:{index}": device for index, device in enumerate(others)}, why_none
