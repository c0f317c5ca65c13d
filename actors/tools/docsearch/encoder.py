"""Runs a BERT-like embedding model in NumPy, which spares users gigabytes of PyTorch.

It is a script, `encoder.py MODEL`. For each line with a JSON list of texts it prints their vectors.
If it cannot load the model it prints the reason, as a JSON string. It ends with its input.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import huggingface_hub
import ml_dtypes  # noqa: F401  # pyright: ignore[reportUnusedImport]  # gives NumPy bfloat16
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

FILES = ["config.json", "1_Pooling/config.json", "tokenizer.json", "model.safetensors"]
_WORDS = "embeddings.word_embeddings.weight"

type _Array = NDArray[np.float32]


def fetched(model: str) -> Path:
    """The hub is asked only if the cache lacks a file."""
    if Path(model).is_dir():
        return Path(model)
    download = cast(Any, huggingface_hub).snapshot_download
    with suppress(OSError):
        folder = Path(download(model, allow_patterns=FILES, local_files_only=True))
        if all((folder / name).exists() for name in FILES):
            return folder
    return Path(download(model, allow_patterns=FILES))


class Encoder:
    def __init__(self, folder: Path) -> None:
        self._config, pooling = (json.loads((folder / name).read_bytes()) for name in FILES[:2])
        kind = self._config["model_type"], self._config.get("hidden_act")
        if kind not in (("bert", "gelu"), ("xlm-roberta", "gelu")):
            raise ValueError(f"it is a {kind[0]} model, and only BERT and XLM-RoBERTa run here")
        self._by_first = (
            pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls"
        )
        self._start = 0 if kind[0] == "bert" else self._config["pad_token_id"] + 1
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        self._file: Any = cast(Any, safe_open)(folder / "model.safetensors", "np")
        # The words are most of the model. They stay mapped, so that processes share them.
        self._words = self._file.get_slice(_WORDS)
        names = set(self._file.keys()) - {_WORDS}
        self._weights: dict[str, _Array] = {
            name: np.ascontiguousarray(tensor.T if _is_matrix(name) else tensor, np.float32)
            for name in names
            for tensor in [self._file.get_tensor(name)]
        }

    def _dense(self, name: str, x: _Array) -> _Array:
        return x @ self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]

    def _norm(self, name: str, x: _Array) -> _Array:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + self._config["layer_norm_eps"])
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return x * weight + bias

    def _layer(self, name: str, x: _Array, asking: _Array) -> _Array:
        """Gives the next state of the tokens `asking`, which attend to all of `x`."""
        heads: int = self._config["num_attention_heads"]
        query, key, value = (
            self._dense(f"{name}.attention.self.{part}", of).reshape(len(of), heads, -1)
            for part, of in (("query", asking), ("key", x), ("value", x))
        )
        scores = (query * query.shape[2] ** -0.5).transpose(1, 0, 2) @ key.transpose(1, 2, 0)
        scores -= scores.max(-1, keepdims=True)
        np.exp(scores, out=scores)
        mixed = scores @ value.transpose(1, 0, 2) / scores.sum(-1, keepdims=True)
        mixed = mixed.transpose(1, 0, 2).reshape(asking.shape)
        x = asking + self._dense(f"{name}.attention.output.dense", mixed)
        x = self._norm(f"{name}.attention.output", x)
        wide = self._dense(f"{name}.intermediate.dense", x)
        wide *= 0.5 + 0.5 * np.tanh(wide * (0.7978846 + 0.0356774 * wide * wide))  # GELU
        return self._norm(f"{name}.output", x + self._dense(f"{name}.output.dense", wide))

    def embed(self, text: str) -> list[float]:
        places = self._weights["embeddings.position_embeddings.weight"][self._start :]
        *ids, end = self._tokenizer.encode(text.strip()).ids
        ids = [*ids[: len(places) - 1], end]
        x = np.concatenate([self._words[one : one + 1] for one in ids]).astype(np.float32)
        x += places[: len(ids)] + self._weights["embeddings.token_type_embeddings.weight"][0]
        x, layers = self._norm("embeddings", x), self._config["num_hidden_layers"]
        for number in range(layers):
            first_only = self._by_first and number == layers - 1
            x = self._layer(f"encoder.layer.{number}", x, x[:1] if first_only else x)
        return x.mean(0).tolist()


def _is_matrix(name: str) -> bool:
    return name.startswith("encoder.") and name.endswith(".weight")


def main(model: str) -> None:
    try:
        encoder = Encoder(fetched(model))
    except Exception as error:
        print(json.dumps(" ".join(str(error).split())[:300].rstrip(".")))
        return
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for line in sys.stdin.buffer:
            print(json.dumps(list(threads.map(encoder.embed, json.loads(line)))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
