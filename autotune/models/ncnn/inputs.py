"""Settles the sizes of inputs. ncnn takes them from the data that it is fed, so many files state none."""

from collections.abc import Mapping, Sequence
from typing import Any

from autotune.errors import InputError
from autotune.models.axes import Declared
from autotune.models.layered.layer import Layer
from autotune.models.layered.net import Net
from autotune.models.layered.walk import UnsupportedLayersError, Walk
from autotune.models.ncnn.converters import CONVERTERS
from autotune.models.ncnn.layout import CONVOLUTIONS, DECONVOLUTIONS
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.wiring import quoted
from autotune.ops import Shape, format_shape, parse_shape

_SHAPE_HINT = 30
_KEEP_CHANNELS = {"Split", "Noop", "BinaryOp", "UnaryOp", "BatchNorm", "Scale", "Bias", "Dropout", "Clip", "Sigmoid"}
_KEEP_CHANNELS |= {"InstanceNorm", "LayerNorm", "Interp", "Pooling", "Padding", *CONVERTERS.activations}
_SQUARES = range(32, 1025, 32)
_MOST_LAYERS_TO_SEARCH = 1000


def input_sizes(net: Net, inputs: Sequence[Layer], given: InputShapes | None) -> tuple[dict[str, Shape], list[str]]:
    """The shape of each input, batch first, and a note if one had to be worked out."""
    declared = {blob: _declared(net, layer, blob) for layer in inputs for blob in layer.outputs}
    if given and isinstance(given, Mapping):
        chosen = _with_batch(given, declared)
        # ncnn holds no input to its stated rank, and neither does this.
        declared = {name: None if {name, None} & chosen.keys() else shape for name, shape in declared.items()}
        return resolve_shapes(declared, chosen), []
    try:
        return resolve_shapes(declared, given), []
    except InputError as open_size:
        if given or len(declared) > 1 or len(net.layers) > _MOST_LAYERS_TO_SEARCH:
            raise
        ((name, stated),) = declared.items()
        shape = _only_square(net, name, stated or (1, 3, None, None), open_size)
    note = (
        f"The file states no size for input {quoted(name)}, so it is read at {format_shape(shape)}, "
        "the only square of a multiple of 32 that its layers fit; --input-shape sets another"
    )
    return {name: shape}, [note]


def _declared(net: Net, layer: Layer, blob: str) -> Declared:
    w, h, d, c = (max(layer.integer(key), 0) or None for key in (0, 1, 11, 2))
    stated: Declared = (c, d, h, w) if d else (c, h, w) if c else (h, w) if h else (w,) if w else None
    hint = layer.integers(_SHAPE_HINT)  # the number of axes, then the sizes from the last axis
    if not stated and len(hint) == 4 and 1 <= hint[0] <= 3:
        stated = tuple(max(size, 0) or None for size in hint[hint[0] : 0 : -1])
    implied = _implied(net, blob)
    if stated and implied and len(implied) == 3:
        if len(stated) < 3:
            stated = (implied[0], *(None, *stated)[-2:])
        elif stated[0] != implied[0] == stated[-1]:  # early files list the channels first
            stated = stated[::-1]
    return (1, *found) if (found := stated or implied) else None


def _implied(net: Net, blob: str) -> Declared:
    """What the first layer with weights expects of the blob."""
    blobs, seen = [blob], {blob}
    for reader in (reader for blob in blobs for reader in net.readers[blob]):
        number = reader.integer
        if reader.kind in CONVOLUTIONS or reader.kind in DECONVOLUTIONS:
            is_line = reader.kind.endswith("1D")
            taps = number(1) * (1 if is_line else number(11, number(1)))
            channels = number(6) * number(7, 1) // max(number(0) * taps, 1)
            return (max(channels, 0) or None, *[None] * (1 if is_line else 2))
        if reader.kind in ("LSTM", "GRU", "RNN", "MultiHeadAttention", "Gemm"):
            return None, None
        if reader.kind == "Embed":
            return (None,)
        if reader.kind in _KEEP_CHANNELS and not (reader.kind == "Padding" and (number(7) or number(8))):
            blobs += [output for output in reader.outputs if output not in seen]
            seen.update(reader.outputs)
    return None


def _with_batch(given: Mapping[Any, Any], declared: Mapping[str, Declared]) -> dict[str | None, Shape]:
    """A shape may be given as ncnn has it, with no batch axis."""
    shapes = {}
    for name, text in given.items():
        shape = parse_shape(text)
        stated = declared.get(next(iter(declared)) if name is None else name)
        lacks_batch = len(shape) == len(stated) - 1 if stated else len(shape) < 2 or (len(shape) < 4 and shape[0] > 1)
        shapes[name] = (1, *shape) if lacks_batch else shape
        if len(shapes[name]) not in range(2, 6):
            raise InputError(f"an ncnn input has 1 to 4 axes, so {format_shape(shape)} does not fit; give CxHxW")
    return shapes


def _only_square(net: Net, name: str, stated: tuple[Any, ...], open_size: InputError) -> Shape:
    """Position embeddings, fixed reshapes and dense layers can leave an image one size. Otherwise the user is asked."""
    if len(stated) != 4 or not stated[1] or any(stated[2:]):
        raise open_size
    fitting: list[Shape] = []
    failures: dict[str, tuple[int, Shape]] = {}
    for side in _SQUARES:
        shape = (1, stated[1], side, side)
        walk = Walk(net, CONVERTERS, {name: shape}, blank=True)
        try:
            walk.run()
            fitting.append(shape)
        except UnsupportedLayersError:
            raise
        except InputError as error:
            failures.setdefault(str(error).partition("; ")[0], (walk.done, shape))
        if len(fitting) > 1:
            raise open_size
    if fitting:
        return fitting[0]
    cause = max(failures, key=lambda cause: failures[cause][0])
    raise InputError(f"no square image fits: at {format_shape(failures[cause][1])}, {cause}; {open_size}")
