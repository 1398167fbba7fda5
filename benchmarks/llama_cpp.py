"""Times llama.cpp on the decoders of `varying.py` in Q8_0: 64 tokens from an empty cache.

    pip install gguf; micromamba create -p llama -c conda-forge 'llama.cpp=*=cpu*'
    PATH=llama/bin:$PATH python benchmarks/llama_cpp.py FOLDER

The files have the models' weights and no vocabulary. They are for timing: their answers are not checked.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import gguf
from folders import measured
from sequences import transformers

MODELS = {"distilgpt2.q8_0": "distilbert/distilgpt2", "smollm2.q8_0": "HuggingFaceTB/SmolLM2-135M-Instruct"}
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def write(source: str, path: Path) -> None:
    config = (model := transformers.AutoModelForCausalLM.from_pretrained(source).float()).config
    is_gpt2, writer = config.model_type == "gpt2", gguf.GGUFWriter(path, config.model_type)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(getattr(config, "num_key_value_heads", config.num_attention_heads))
    writer.add_feed_forward_length(4 * config.hidden_size if is_gpt2 else config.intermediate_size)
    if is_gpt2:
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        own, values = names.get_name(name, (".weight", ".bias")), tensor.detach().numpy()
        if values.ndim == 2 and own != "position_embd.weight":
            rows = values.T.copy() if is_gpt2 and own.startswith("blk.") else values
            writer.add_tensor(own, gguf.quantize(rows, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(own, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(name: str, folder: Path, threads: int, **_: Any) -> dict[str, Any]:
    if not (path := folder / f"{name}.gguf").exists():
        write(MODELS[name], path)
    command = ["llama-bench", "-m", path, "-t", str(threads), "-p", "0", "-n", "64", "-o", "json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]


if __name__ == "__main__":
    for name, figures in measured(__doc__, list(MODELS), measure, "").items():
        print(f"{name}: {figures['avg_ns'] / 1e6:,.0f} ms")
