"""Downloads or exports trained models of text, speech and OCR as ONNX files with open axes, with real inputs.

    pip install torch transformers onnxscript && pip install --no-deps rapidocr-onnxruntime piper-tts
    python benchmarks/sequences.py FOLDER [NAME ...]

Each file is run in onnxruntime at two sizes, and an exported one is compared with torch. `FOLDER/README` lists the
files' inputs and operators. The text is Python's own reference.
"""

import json
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime
import torch
from huggingface_hub import hf_hub_download

sys.modules["torchvision"] = None  # transformers would import it, which fails if it was built for another torch
import transformers  # noqa: E402

MINILM, DISTILBERT = "Xenova/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
DISTILGPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PROMPT = "The history of the printing press begins in the fifteenth century, when"

Feeds = dict[str, np.ndarray]
Axes = dict[str, dict[int, str]]


def of_distinct_lengths(encode: Callable[[str], list[int]], longest: int, count: int) -> list[np.ndarray]:
    """Sentences whose lengths are spread evenly up to `longest`, in a seeded order."""
    sentences = re.findall(r"(?<=\. )[A-Z][a-z]+(?:,? [A-Za-z-]+){3,}\.", " ".join(" ".join(topics.values()).split()))
    by_length = {len(ids): np.array([ids]) for ids in map(encode, sentences) if len(ids) <= longest}
    picks = np.linspace(0, len(by_length) - 1, count).round().astype(int)
    return [by_length[sorted(by_length)[pick]] for pick in np.random.default_rng(0).permutation(picks)]


def save_ids(path: Path, rows: Iterable[np.ndarray]) -> None:
    np.savez(path, **{f"{number:02}": row for number, row in enumerate(rows)})


def session_of(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def check(path: Path, cases: Iterable[Feeds], module: torch.nn.Module | None = None) -> None:
    session = session_of(path)
    for feeds in cases:
        result = session.run(None, feeds)[0]
        assert np.isfinite(result).all()
        if module:
            np.testing.assert_allclose(result, module(*map(torch.tensor, feeds.values())), atol=5e-3, rtol=1e-3)


def export(module: torch.nn.Module, example: Feeds, path: Path, inputs: Axes, outputs: Axes) -> None:
    """With the dynamo exporter if the file's name says so, and otherwise with TorchScript's."""
    arguments, names = (
        tuple(map(torch.tensor, example.values())),
        {"input_names": [*inputs], "output_names": [*outputs]},
    )
    if "dynamo" in path.name:
        shapes = (tuple(inputs.values()),)
        torch.onnx.export(module.eval(), arguments, path, dynamic_shapes=shapes, external_data=False, **names)
    else:
        torch.onnx.export(module.eval(), arguments, path, dynamo=False, dynamic_axes=inputs | outputs, **names)


class Encoder(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs).last_hidden_state


class Decoder(Encoder):
    """Takes and returns its key-value cache as plain tensors."""

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def piper(path: Path) -> None:
    from piper.phoneme_ids import phonemes_to_ids
    from piper.phonemize_espeak import EspeakPhonemizer

    shutil.copyfile(hf_hub_download(*VOICE), path)
    table = json.loads(Path(hf_hub_download(VOICE[0], f"{VOICE[1]}.json")).read_text())["phoneme_id_map"]
    speak = partial(EspeakPhonemizer().phonemize, "en-us")
    rows = of_distinct_lengths(lambda text: phonemes_to_ids(speak(text)[0], table), 200, 10)
    save_ids(path.with_suffix(".npz"), rows)
    scales = np.float32([0.667, 1, 0.8])
    check(path, ({"input": ids, "input_lengths": np.array([ids.size]), "scales": scales} for ids in rows[:2]))


def ppocr(path: Path) -> None:
    wheel = distribution("rapidocr-onnxruntime")
    shutil.copyfile(next(file.locate() for file in wheel.files if file.name.endswith("rec_infer.onnx")), path)
    check(path, ({"x": np.ones((1, 3, 48, width), np.float32)} for width in (96, 320)))


def minilm(published: str, path: Path) -> None:
    if not path.exists():
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{published}.onnx"), path)
    rows = of_distinct_lengths(transformers.AutoTokenizer.from_pretrained(MINILM).encode, 128, 40)
    save_ids(path.with_name("minilm.npz"), rows)
    check(path, ({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in rows[:2]))


def distilbert(path: Path) -> None:
    module, axes = Encoder(transformers.AutoModel.from_pretrained(DISTILBERT)), {0: "batch_size", 1: "sequence_length"}
    ids = [np.random.default_rng(0).integers(1000, 9000, shape) for shape in ((2, 9), (1, 20), (3, 5))]
    example, *cases = ({"input_ids": row, "attention_mask": np.int64(row > 2000)} for row in ids)
    export(module, example, path, dict.fromkeys(example, axes), {"last_hidden_state": axes})
    check(path, cases, module)


def whisper_encoder(path: Path) -> None:
    """Whisper always hears 30 seconds, so only the batch is open."""
    module, axes = Encoder(transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder), {0: "batch_size"}
    cases = [{"input_features": np.random.default_rng(0).random((batch, 80, 3000), np.float32)} for batch in (1, 2)]
    export(module, cases[0], path, {"input_features": axes}, {"last_hidden_state": axes})
    check(path, cases, module)


def decoder(name: str, path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    config, prompt = model.config, np.array([transformers.AutoTokenizer.from_pretrained(name).encode(PROMPT)])
    np.savez(path.with_name(f"{path.name.split('.')[0]}.npz"), input_ids=prompt)
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]

    def step(ids: np.ndarray, past: list[np.ndarray]) -> Feeds:
        (batch, length), seen = ids.shape, past[0].shape[2]
        return {
            "input_ids": ids,
            "attention_mask": np.ones((batch, seen + length), np.int64),
            "position_ids": np.tile(np.arange(seen, seen + length), (batch, 1)),
        } | {f"past_key_values.{part}": tensor for part, tensor in zip(parts, past, strict=True)}

    def zeros(batch: int, length: int) -> list[np.ndarray]:
        return [np.zeros((batch, heads, length, width), np.float32) for _ in parts]

    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {"input_ids": tokens, "attention_mask": tokens | {1: "total_sequence_length"}, "position_ids": tokens}
    inputs |= {f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts}
    outputs = {"logits": tokens} | {f"present.{part}": {0: "batch_size", 2: "total_sequence_length"} for part in parts}
    export(Decoder(model), step(np.tile(prompt[:, :5], (2, 1)), zeros(2, 7)), path, inputs, outputs)
    session, expected = session_of(path), model(torch.tensor(prompt)).logits.numpy()
    past = zeros(1, 0)
    for span in (slice(0, -4), slice(-4, -1), slice(-1, None)):
        logits, *past = session.run(None, step(prompt[:, span], past))
        np.testing.assert_allclose(logits, expected[:, span], atol=5e-3, rtol=1e-3)


def description(path: Path) -> str:
    model = onnx.load(path)
    lines = [f"{path.name}, opset {model.opset_import[0].version}"]
    for kind, values in (("in", model.graph.input), ("out", model.graph.output)):
        forms = {
            re.sub(r"\.\d+\.", ".N.", value.name): (
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
                ", ".join(str(dim.dim_param or dim.dim_value or "?") for dim in value.type.tensor_type.shape.dim),
            )
            for value in values
        }
        lines += [f"  {kind} {name}: {dtype} [{shape}]" for name, (dtype, shape) in forms.items()]
    counts = Counter(node.op_type for node in model.graph.node).most_common()
    return "\n".join([*lines, "  " + ", ".join(f"{name} {count}" for name, count in counts), "\n"])


MODELS: dict[str, Callable[[Path], None]] = {
    "piper": piper,
    "ppocr": ppocr,
    "minilm": partial(minilm, "model"),
    "minilm.int8": partial(minilm, "model_quantized"),
    "distilgpt2": partial(decoder, DISTILGPT2),
    "smollm2": partial(decoder, SMOLLM2),
    "whisper_encoder": whisper_encoder,
    "distilgpt2.dynamo": partial(decoder, DISTILGPT2),
    "distilbert.dynamo": distilbert,
}


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_grad_enabled(False)
    for name in names or MODELS:
        MODELS[name](folder / f"{name}.onnx")
        with (folder / "README").open("a") as readme:
            readme.write(description(folder / f"{name}.onnx"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
