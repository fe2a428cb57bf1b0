"""The `[memory]` table of wakeful.toml."""

from importlib.util import find_spec
from typing import Self

from pydantic import field_validator, model_validator

from ...state.common.config_types import Section
from ..models.catalog import Catalog

_EMBEDDINGS_PACKAGES = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")


class MemoryConfig(Section):
    """With neither key, recall is by text alone and nothing is downloaded."""

    embeddings: str | None = None
    """`local:default`, `local:OWNER/REPO`, `local:FOLDER` or a provider's model, such as `openai:NAME`."""
    rerank: str | None = None
    """`local:default`, `local:OWNER/REPO` or `local:FOLDER`."""

    @property
    def paid_model(self) -> str | None:
        """The provider's model that gives the embeddings, if one does."""
        return None if (self.embeddings or "").startswith("local:") else self.embeddings

    @field_validator("embeddings", "rerank")
    @classmethod
    def _is_model_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        provider, _, model = (part.strip() for part in name.partition(":"))
        if not provider or not model:
            raise ValueError(f"{name!r} is not a model name like local:default")
        if not all(map(find_spec, _EMBEDDINGS_PACKAGES)):
            raise ValueError(f"{name} needs the extra 'embeddings'; in a clone: pip install '.[embeddings]'")
        return f"{provider.lower()}:{'default' if model.lower() == 'default' else model}"

    @model_validator(mode="after")
    def _reranks_locally(self) -> Self:
        if self.rerank and not self.rerank.startswith("local:"):
            raise ValueError("rerank takes a local model, such as local:default")
        return self


def embeddings_problem(name: str, catalog: Catalog) -> str | None:
    """Return why the named model can never give embeddings, or None if it may."""
    if name.startswith("local:"):
        return None
    if problem := catalog.problem(name):
        return problem
    return None if catalog.endpoint(name).sdk == "openai" else f"{name} has no OpenAI-style /embeddings"
