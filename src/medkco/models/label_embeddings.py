"""Label embeddings that a model directory stores, so that `predict` needs no text tower."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from torch import Tensor

from medkco.data.batching.tokens import Tokens
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import build_contrast
from medkco.models.config import ModelConfig
from medkco.models.dual_encoder import DualEncoder
from medkco.models.lazy_dual_encoder import LazyDualEncoder, hash_text_tower

# Bounds the time to save a model whose pack is very large.
_MAX_PACK_LABEL_COUNT = 500


@dataclass(frozen=True, eq=False)
class LabelEmbeddings:
    """Results of `Model.encode_labels` for one text tower.

    Attributes:
        tower_digest: The result of `hash_text_tower` for that tower.
        tensors: The embeddings, each of shape (1, dim), by `hash_prompts` of the label's prompts.
            An edited pack or tokenizer therefore cannot select a stale embedding.
    """

    tower_digest: str = ""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)

    def get_valid_tensors(self, network: DualEncoder) -> Mapping[str, Tensor]:
        """Return `tensors`, or none if the text tower of `network` has changed since loading."""
        is_deferred = isinstance(network, LazyDualEncoder) and network.is_text_tower_deferred
        if is_deferred or not self.tensors:
            return self.tensors
        digest = hash_text_tower(network.config, network.text.state_dict())
        return self.tensors if digest == self.tower_digest else {}


def hash_prompts(tokens: Tokens) -> str:
    """Return the key in `LabelEmbeddings.tensors` of the prompt ensemble with `tokens`."""
    return hashlib.sha256(json.dumps(tokens.list_ids()).encode()).hexdigest()


def list_stored_labels(config: ModelConfig, pack: Pack, extra_labels: Iterable[str]) -> list[str]:
    """Return the labels whose embeddings a model directory stores.

    These are the labels of `pack` and `extra_labels`, with those that they are contrasted with.
    There are none unless the text encoder is frozen, which lets runs share its features through
    the disk cache. FILIP's embeddings, one per token, would take tens of megabytes.
    """
    if config.text.frozen_layers != "all" or config.text.library or config.framework != "clip":
        return []
    labels = [*islice(pack.labels, _MAX_PACK_LABEL_COUNT), *extra_labels]
    contrast_labels = [other for label in labels for other in build_contrast(pack, label)]
    return list(dict.fromkeys(labels + contrast_labels))
