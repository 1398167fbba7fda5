"""A remote device as a machine: who it is, and which of its parts are to be used."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from autotune.backends.cpu.compiler import compiler_identity
from autotune.backends.cpu.device import CpuDevice, features_among
from autotune.backends.cpu.discovery import with_clusters
from autotune.backends.device import CPU
from autotune.backends.machine import Machine, check_threads, find_machine
from autotune.backends.opencl.device import OpenclDevice
from autotune.bundles.making import refuse_fallback
from autotune.errors import InputError, NoDeviceError, warn
from autotune.native.library import DeviceError
from autotune.planning.model import Model
from autotune.remote.address import Address, is_remote
from autotune.remote.channel import Channel, Command
from autotune.remote.link import Connection
from autotune.remote.shell import LinkLostError
from autotune.selection.plan_keys import check_placement

DESCRIBE_SECONDS = 20
_OPENCL_FIELDS = 20


@dataclass(frozen=True, kw_only=True)
class Board(Machine):
    connection: Connection = field(compare=False)
    memory_bytes: int = field(compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)


def reach_machine(device: str, threads: int | None, side: str, note: Callable[[str], None] = warn) -> Machine:
    """`find_machine`, for remote devices too."""
    if not is_remote(device):
        return find_machine(check_placement(side, device), threads)
    address = Address.parse(device)
    part = CPU if side == CPU else check_placement(side, address.part or "auto")
    check_threads(threads)
    board = connect(address, note)
    board = replace(board, cpu=replace(board.cpu, threads=min(threads or board.cpu.threads, board.cpu.threads)))
    if part == CPU:
        return board
    found, why_none = opencl_devices(board)
    if not found and part != "auto":
        raise NoDeviceError(why_none)
    if not found:
        return replace(board, notes=(f"only the CPU is used: {why_none}",))
    if (number := int(part.partition(":")[2] or 0)) >= len(found):
        raise InputError(f"{address} has no {part}; `autotune devices --device {address}` lists its devices")
    return replace(board, beside=found[number])


def check_runs_on(model: Model, machine: Machine) -> None:
    if isinstance(machine, Board):
        refuse_fallback(model, "a remote device cannot run")


def connect(address: Address, note: Callable[[str], None] = warn) -> Board:
    """With its CPU alone."""
    connection = Connection(address, note)
    name, chip, instructions, *texts = _ask(connection, Command.DESCRIBE_PROCESSOR)
    instruction_set, *flags = instructions.split()
    l1_bytes, l2_bytes, threads, memory_bytes, *numbers = map(int, texts)
    capacities, clocks = (dict(zip(numbers[::3], numbers[measure::3], strict=True)) for measure in (1, 2))
    target, driver = connection.build.target, compiler_identity(connection.build.target)
    cpu = CpuDevice(name, chip, instruction_set, l1_bytes, l2_bytes, threads, (), (), driver, target)
    cpu = with_clusters(replace(cpu, features=features_among(flags, instruction_set)), capacities, clocks)
    return Board(cpu, connection=connection, memory_bytes=memory_bytes)


def opencl_devices(board: Board) -> tuple[list[OpenclDevice], str]:
    """GPUs first; or else the cause and the remedy."""
    address, lacks = board.connection.address, board.connection.build.lacks
    if lacks:
        return [], f"the runner on {address} is static and cannot load an OpenCL driver, since {lacks}"
    try:
        texts = _ask(board.connection, Command.DESCRIBE_OPENCL, address.library)
        cause = f"{address} has no OpenCL device in {address.library or 'the usual libraries'}"
    except DeviceError as error:
        texts, cause = [], f"the OpenCL driver on {address} cannot be used ({error})"
    found = []
    for start in range(0, len(texts), _OPENCL_FIELDS):
        name, vendor, version, kind, driver, library, *numbers = texts[start : start + _OPENCL_FIELDS]
        units, group, x, y, z, local, lanes, texels, platform, index, half, side, pitch, subgroups = map(int, numbers)
        limits = (units, group, (x, y, z), local, lanes, texels)
        device = OpenclDevice(name, vendor, version, kind, *limits, driver, library, (platform, index), bool(half))
        found.append(replace(device, image_side=side, image_pitch=pitch, subgroups=bool(subgroups)))
    if address.library and not found:
        raise NoDeviceError(f"{cause}; check the path of --opencl-library, which is on the device")
    found = sorted(dict.fromkeys(found), key=lambda device: (device.kind != "GPU", device.is_cpu))
    return found, "" if found else f"{cause}; install its GPU's driver, or name it with --opencl-library"


def _ask(connection: Connection, command: Command, text: str = "") -> list[str]:
    """A worker of its own asks, so a driver that crashes or hangs is survived."""
    for _ in range(3):
        channel = Channel(connection.link(), 0)
        channel.seconds_left = DESCRIBE_SECONDS
        try:
            return channel.add(command, data=text.encode() + b"\0")().decode(errors="replace").split("\0")[:-1]
        except LinkLostError:
            continue
        finally:
            channel.close()
    raise InputError(f"the link to {connection.address} keeps dropping; check the cable or the network")
