"""`autotune devices`"""

import click

from autotune.cli import options


@click.command()
@options.as_json
def devices(as_json: bool) -> None:
    """List the devices that can be tuned."""
    from autotune.backends.device import Device
    from autotune.backends.machine import find_machine, opencl_devices
    from autotune.backends.opencl_discovery import GPU_DRIVER_HELP
    from autotune.reports.tables import table

    found: dict[str, Device] = {"cpu": find_machine("cpu").cpu}
    found |= {f"opencl:{index}": device for index, device in enumerate(opencl_devices())}
    fields = ("backend", "kind", "name", "summary", "driver", "key")
    rows = [{"device": name} | {field: getattr(device, field) for field in fields} for name, device in found.items()]
    if as_json:
        options.print_json({"devices": rows})
        return
    click.echo(
        table(["Device", "Kind", "Name", "Details"], [[r["device"], r["kind"], r["name"], r["summary"]] for r in rows])
    )
    if not any(device.kind == "GPU" for device in found.values()):
        click.echo(f"\nNo GPU was found. If there is one, {GPU_DRIVER_HELP}.")
