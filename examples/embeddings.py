"""Sentence embeddings from a threaded server. All threads share one session, and each run has its own length.

    python examples/embeddings.py minilm.onnx vocab.txt --port 8000
    curl -d 'A sentence to embed.' http://127.0.0.1:8000

The model is an uncased BERT, such as all-MiniLM-L6-v2, and its vocabulary has a token on each line. These are
onnx/model.onnx and vocab.txt of Xenova/all-MiniLM-L6-v2 on Hugging Face.
"""

import argparse
import json
import string
import unicodedata
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, islice
from pathlib import Path

import numpy as np

import autotune
from autotune.errors import InputError

MOST_BYTES, LONGEST_WORD = 100_000, 100
MOST_TOKENS = 256  # as all-MiniLM-L6-v2 was published; the rest of a text is left out


def pieces(word: str, vocabulary: dict[str, int]) -> list[str]:
    """WordPiece: the longest that is known, again and again."""
    found: list[str] = []
    while word:
        mark = "##" if found else ""
        length = next((n for n in range(len(word), 0, -1) if mark + word[:n] in vocabulary), 0)
        if not length:
            return ["[UNK]"]
        found.append(mark + word[:length])
        word = word[length:]
    return found


def plain(character: str) -> str:
    """Accents and controls go, and a mark of punctuation or a Chinese character is a word of its own."""
    kind = unicodedata.category(character)
    if kind in ("Mn", "Cc", "Cf") and not character.isspace():
        return ""
    is_word = kind[0] == "P" or character in string.punctuation or unicodedata.name(character, "").startswith("CJK")
    return f" {character} " if is_word else character


def tokens(text: str, vocabulary: dict[str, int]) -> list[str]:
    words = "".join(map(plain, unicodedata.normalize("NFD", text.lower()))).split()
    parts = (pieces(word, vocabulary) if len(word) <= LONGEST_WORD else ["[UNK]"] for word in words)
    return ["[CLS]", *islice(chain.from_iterable(parts), MOST_TOKENS - 2), "[SEP]"]


def embed(session: autotune.Session, vocabulary: dict[str, int], text: str) -> list[float]:
    ids = np.array([[vocabulary[token] for token in tokens(text, vocabulary)]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    states, *_ = session.run({name: inputs[name] for name in session.inputs}).values()
    mean = states[0].mean(0)
    return (mean / np.linalg.norm(mean)).tolist()


def server_for(model: str, vocabulary_file: Path, port: int) -> ThreadingHTTPServer:
    session = autotune.load(model, threads=1)  # so each request has a core to itself
    lines = vocabulary_file.read_text(encoding="utf-8").split("\n")
    vocabulary = {token: number for number, token in enumerate(lines)}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MOST_BYTES:
                    raise ValueError(f"give at most {MOST_BYTES} bytes")
                status, answer = 200, {"embedding": embed(session, vocabulary, self.rfile.read(size).decode())}
            except (ValueError, InputError) as error:
                status, answer = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()
    server_for(arguments.model, arguments.vocabulary, arguments.port).serve_forever()
