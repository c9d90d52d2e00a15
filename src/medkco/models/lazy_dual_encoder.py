"""A `DualEncoder` that builds its text tower on first use.

Building a text tower imports transformers, which takes longer than most commands run. Image
embeddings, classifiers and stored label embeddings do not need it.
"""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from medkco.models.config import ModelConfig
from medkco.models.devices import move_to_device
from medkco.models.dual_encoder import DualEncoder
from medkco.models.global_state import preserve_random_state
from medkco.models.towers.factory import build_image_encoder, build_image_tower, build_text_tower
from medkco.models.weights import skip_parameter_initialization

# Not an attribute, because a lock cannot be copied or pickled.
_BUILD_LOCK = threading.Lock()


class LazyDualEncoder(DualEncoder):
    """A `DualEncoder` whose text tower is absent until it is needed.

    After `defer_text_tower`, accessing `text` builds the tower, and so does anything that
    enumerates the submodules, such as `state_dict`, `parameters`, `to` or a copy. The network is
    therefore never observed without it.

    Args:
        config: The model's config, which must not have a library.
    """

    _text_weights: dict[str, Tensor] | None = None

    def __init__(self, config: ModelConfig) -> None:
        image_tower = build_image_tower(
            config.image,
            build_image_encoder(config.image),
            config.embedding_size,
            per_patch=config.framework == "filip",
        )
        super().__init__(config, image_tower, None)

    def defer_text_tower(self, weights: Mapping[str, Tensor]) -> None:
        """Keep a copy of `weights`, a valid state dict of the text tower, until its first use."""
        # Tensors from `read_tensors` map their file, which may be overwritten in the meantime.
        self._text_weights = {key: tensor.clone() for key, tensor in weights.items()}

    @property
    def is_text_tower_deferred(self) -> bool:
        """Whether the text tower is not built yet, so that nothing can have changed it."""
        return self._text_weights is not None

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        """Build the text tower, then call the base method."""
        self._build_text_tower()
        return super().named_children()

    def named_modules(self, *arguments: Any, **options: Any) -> Any:
        """Build the text tower, then call the base method."""
        self._build_text_tower()
        return super().named_modules(*arguments, **options)

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """Build the text tower, then call the base method."""
        self._build_text_tower()
        return super().state_dict(*arguments, **options)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._build_text_tower()
        super()._load_from_state_dict(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name == "text":
            self._build_text_tower()
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "text":
            self._text_weights = None

    def __getstate__(self) -> Any:
        self._build_text_tower()
        return super().__getstate__()  # type: ignore[no-untyped-call]

    def _build_text_tower(self) -> None:
        if self._text_weights is None:
            return
        with _BUILD_LOCK:
            if self._text_weights is None:  # Another thread has built it.
                return
            # Tensors that are created in the caller's inference mode could not be trained.
            with torch.inference_mode(False), preserve_random_state():
                with skip_parameter_initialization():
                    tower = build_text_tower(self.config)
                tower.load_state_dict(self._text_weights)
                self.text = move_to_device(tower, self.log_scale.device).train(self.training)


def hash_text_tower(config: ModelConfig, weights: Mapping[str, Tensor]) -> str:
    """Return the hexadecimal SHA-256 of everything that maps token ids to text embeddings.

    Args:
        config: The model's config.
        weights: The state dict of the text tower.
    """
    text = config.text
    description = [config.framework, config.embedding_size, text.architecture, text.pooling]
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for key, tensor in sorted(weights.items()):
        digest.update(f"{key} {list(tensor.shape)}".encode())
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
