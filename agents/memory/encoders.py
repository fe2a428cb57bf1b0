"""The local embedding and reranking models of semantic search. This module needs the `embeddings` extra."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...state.common.blocking import in_thread
from ..accounts import Account
from ..models.catalog import Catalog
from ..models.local.server import cache_folder

if TYPE_CHECKING:
    from onnxruntime import InferenceSession
    from tokenizers import CompiledTokenizer


class OnnxFile(NamedTuple):
    repository: str
    file: str


DEFAULT_EMBEDDER = OnnxFile("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
DEFAULT_RERANKER = OnnxFile("cross-encoder/ms-marco-MiniLM-L6-v2", "onnx/model.onnx")
MAX_TOKENS = 256
_TOKENIZER = "tokenizer.json"


class LocalModel:
    """A BERT-like model in ONNX form, from a folder or the Hugging Face hub. It is loaded when first used."""

    def __init__(self, name: str, default: OnnxFile, catalog: Catalog) -> None:
        location, self._file = default if name == "default" else (name, "onnx/model.onnx")
        self._location = Path(catalog.embedded(f"local:{location}/{_TOKENIZER}") or location).parent
        """An absolute path is a folder on disk. Any other is the name of a repository on the hub."""
        self._cache = cache_folder(catalog.secrets)
        self._load_lock = threading.Lock()
        self._loaded: tuple[CompiledTokenizer, InferenceSession] | None = None

    async def embed_query(self, query: str, account: Account) -> np.ndarray:
        return await self.embed_first([query], account)

    async def embed_first(self, texts: list[str], account: Account) -> np.ndarray:
        """Embed all of the texts. That is free, so the account is not charged."""
        return await in_thread(lambda: np.stack([_mean_pooled(self._run(text)) for text in texts]))

    async def score(self, query: str, texts: list[str]) -> list[float]:
        return await in_thread(lambda: [float(self._run((query, text))[-1]) for text in texts])

    async def close(self) -> None:
        self._loaded = None

    def _run(self, text: str | tuple[str, str]) -> np.ndarray:
        """Run the model on one input. Inputs are not batched: on a CPU, padding costs more than batching saves."""
        with self._load_lock:
            tokenizer, session = self._loaded = self._loaded or self._load()
        tokens = tokenizer.encode(text)
        available = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        inputs = {spec.name: np.array([available[spec.name]], np.int64) for spec in session.get_inputs()}
        return np.asarray(session.run(None, inputs)[0])[0]

    def _load(self) -> "tuple[CompiledTokenizer, InferenceSession]":
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(str(self._path(_TOKENIZER)))
        tokenizer.truncation, tokenizer.padding = Truncation(MAX_TOKENS), None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self._path(self._file), options, ["CPUExecutionProvider"])
        return tokenizer.compile(), session

    def _path(self, file: str) -> Path:
        if self._location.is_absolute():
            return self._location / file if (self._location / file).exists() else self._location / Path(file).name
        folder = self._cache / self._location
        if not (folder / file).exists():
            from huggingface_hub import hf_hub_download

            hf_hub_download(str(self._location), file, local_dir=folder)
        return folder / file


def _mean_pooled(output: np.ndarray) -> np.ndarray:
    return output.mean(axis=0) if output.ndim == 2 else output
