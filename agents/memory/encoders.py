"""The models behind recall by meaning. This module needs the `embeddings` extra."""

import asyncio
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ...state.common.blocking import in_thread
from ..models.catalog import Catalog
from ..models.local.server import cache_folder
from .config import embeddings_problem

# The repository, and the file in it.
DEFAULT_EMBEDDER = ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
DEFAULT_RERANKER = ("cross-encoder/ms-marco-MiniLM-L6-v2", "onnx/model.onnx")
MAX_TOKENS = 256
_TOKENIZER = "tokenizer.json"


class LocalModel:
    """A BERT-like model in ONNX form, from a folder or the hub. It is loaded when first used."""

    def __init__(self, name: str, default: tuple[str, str], catalog: Catalog) -> None:
        place, self._file = default if name == "default" else (name, "onnx/model.onnx")
        self._place = Path(catalog.embedded(f"local:{place}/{_TOKENIZER}") or place).parent
        """A folder if absolute, else a repository."""
        self._cache = cache_folder(catalog.secrets)
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    async def embed(self, texts: list[str]) -> np.ndarray:
        return await in_thread(lambda: np.stack([_pooled(self._run(text)) for text in texts]))

    async def score(self, query: str, texts: list[str]) -> list[float]:
        return await in_thread(lambda: [float(self._run((query, text))[-1]) for text in texts])

    async def close(self) -> None:
        self._loaded = None

    def _run(self, text: str | tuple[str, str]) -> np.ndarray:
        """One text at a time: padding costs a processor more than batching saves."""
        with self._loading:
            tokenizer, session = self._loaded = self._loaded or self._load()
        tokens = tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        inputs = {each.name: np.array([given[each.name]], np.int64) for each in session.get_inputs()}
        return session.run(None, inputs)[0][0]

    def _load(self) -> tuple[Any, Any]:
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
        if self._place.is_absolute():
            return self._place / file if (self._place / file).exists() else self._place / Path(file).name
        folder = self._cache / self._place
        if not (folder / file).exists():
            from huggingface_hub import hf_hub_download

            hf_hub_download(str(self._place), file, local_dir=folder)
        return folder / file


class ProviderModel:
    """A model behind an OpenAI-style `/embeddings`."""

    def __init__(self, name: str, catalog: Catalog) -> None:
        self._name, self._catalog = name, catalog
        self._connecting = asyncio.Lock()
        self._pools: Any = None
        self._client: Any = None

    async def embed(self, texts: list[str]) -> np.ndarray:
        async with self._connecting:
            self._client = self._client or await in_thread(self._connect)
        model = self._catalog.endpoint(self._name).model
        reply = await self._client.embeddings.create(model=model, input=texts, encoding_format="float", timeout=60)
        return np.array([item.embedding for item in sorted(reply.data, key=lambda item: item.index)], np.float32)

    async def close(self) -> None:
        pools, self._pools, self._client = self._pools, None, None
        if pools:
            await pools.close()

    def _connect(self) -> Any:
        from ..models.factory import build_model
        from ..models.http import Pools

        if problem := embeddings_problem(self._name, self._catalog) or self._catalog.missing_key(self._name):
            raise ValueError(problem)
        self._pools = Pools()
        model: Any = build_model(self._catalog.endpoint(self._name), self._pools)
        return model.client


def _pooled(output: np.ndarray) -> np.ndarray:
    return output.mean(axis=0) if output.ndim == 2 else output
