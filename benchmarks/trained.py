"""Downloads four trained models as ONNX files, each with real samples, for `precision.py` and `quantised.py`.

    pip install torch transformers scikit-image && pip install --no-deps torchvision
    python benchmarks/trained.py FOLDER

The photographs are scikit-image's, and the text is Python's own reference.
"""

import shutil
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage
import torch
from exports import models
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer

MINILM, TOKENS, SAMPLES = "Xenova/all-MiniLM-L6-v2", 128, 16


def photographs(mean: list[float], deviation: list[float]) -> list[dict]:
    """The first half and the second have no photograph in common."""
    files = sorted(path for path in Path(skimage.data_dir).iterdir() if path.suffix in (".png", ".jpg"))
    images = [image for image in map(Image.open, files) if image.mode == "RGB" and min(image.size) > 224]
    crops = (np.asarray(image.resize((size, size)))[:224, :224] for image in images for size in (224, 320))
    return [{"input": np.float32((crop / 255 - mean) / deviation).transpose(2, 0, 1)[None]} for crop in crops][:SAMPLES]


def paragraphs() -> list[dict]:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = tokenizer.encode_batch(list(topics.values())[:SAMPLES])
    return [{name: np.array([getattr(text, field)]) for name, field in fields.items()} for text in encoded]


def main(folder: Path) -> None:
    from transformers import AutoModelForImageClassification  # after `exports`, which makes torchvision importable

    resnet18, photos = models.resnet18(), photographs([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    resnet18.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    load = AutoModelForImageClassification.from_pretrained
    networks = {
        "trained_resnet18": (resnet18, photos),
        "trained_resnet50": (load("microsoft/resnet-50"), photos),
        "vit": (load("google/vit-base-patch16-224", attn_implementation="eager"), photographs([0.5] * 3, [0.5] * 3)),
        "minilm": (None, paragraphs()),
    }
    for name, (module, samples) in networks.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(samples):
            np.savez(folder / name / f"{number:02}.npz", **sample)
        if module:
            example, names = (torch.tensor(samples[0]["input"]),), ["input"]
            torch.onnx.export(module.eval(), example, folder / f"{name}.onnx", dynamo=False, input_names=names)
    for published, own in (("model", "minilm"), ("model_quantized", "minilm.int8")):
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{published}.onnx"), folder / f"{own}.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
