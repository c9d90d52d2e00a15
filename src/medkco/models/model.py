"""The inference interface of an image-text model: maps images and strings to NumPy arrays."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from medkco.data.batching.tokens import tokenize_texts
from medkco.data.batching.vocabulary_coverage import check_label_coverage, check_text_coverage
from medkco.data.images.volumes import expand_volumes
from medkco.data.samples.image_sources import ImageSources, resolve_images
from medkco.data.samples.studies import pool_studies
from medkco.errors import InputError, check_is_list
from medkco.files import StrPath
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import build_label_prompts
from medkco.models.calibration import Calibration
from medkco.models.encoding import EncodingModel
from medkco.models.label_embeddings import LabelEmbeddings, hash_prompts
from medkco.objective.similarity import concatenate_features, pool_features
from medkco.progress import print_notice


@dataclass(frozen=True, eq=False)
class Model(EncodingModel):
    """An image-text model with its tokenizer and knowledge pack, as `medkco.load` returns it.

    Attributes:
        pack: The knowledge pack that expands labels into prompts.
        calibration: The label statistics from training and from `adapt`.
        source: The directory that `medkco.load` read, through which leak checks find the run.
        label_embeddings: The stored embeddings that `encode_labels` uses instead of the text tower.
    """

    pack: Pack
    calibration: Calibration = field(default_factory=Calibration)
    source: Path | None = field(default=None, kw_only=True)
    label_embeddings: LabelEmbeddings = field(default_factory=LabelEmbeddings, kw_only=True)

    def with_modality(self, modality: StrPath | Pack | None) -> Self:
        """Return this model with the knowledge pack `modality`, if it has no pack with labels.

        A model keeps the pack that it was trained with, because its calibration depends on those
        prompts. If `modality` is None, the model is unchanged.

        Raises:
            InputError: The pack does not exist or is invalid.
        """
        if modality is None:
            return self
        pack = load_pack(modality)
        if not self.pack.labels:
            # A model that medkco has trained must keep receiving the same pixels.
            if not pack.image.windows or self.network.image.has_fitted_head:
                return replace(self, pack=pack)
            network = copy.copy(self.network)
            network.config = network.config.with_windows(pack)
            return replace(self, network=network, pack=pack, cache=None, image_feature_cache=None)
        if pack != self.pack:
            print_notice(
                f"The model keeps the knowledge pack '{self.pack.name}' that it was trained with. "
                "--modality applies only to a model without one."
            )
        return self

    def embed_images(
        self, paths: ImageSources, frames: Sequence[int] | None = None
    ) -> NDArray[np.float32]:
        """Compute one embedding per image. That of a volume is the mean over its slices.

        Args:
            paths: Image files, directories, manifests, DataFrames, PIL images, arrays or tensors.
            frames: The frame index for each path; -1 for a whole file.

        Returns:
            L2-normalized float32 embeddings, shape (images, embedding_size).

        Raises:
            InputError: An image cannot be read, or an embedding is not finite.
        """
        images = resolve_images(paths, frames)
        slices, image_indices = expand_volumes(images)
        batches = map(pool_features, self.iterate_image_features(slices))
        embeddings = _concatenate_batches(batches, len(slices), self.network.config.embedding_size)
        has_volumes = len(slices) > len(images)
        return pool_embeddings(embeddings, image_indices) if has_volumes else embeddings

    def embed_texts(self, texts: Iterable[str]) -> NDArray[np.float32]:
        """Compute one embedding per text, independently of the other texts.

        Args:
            texts: The texts. Those above the tokenizer's limit are truncated.

        Returns:
            L2-normalized float32 embeddings, shape (texts, embedding_size).

        Raises:
            InputError: `texts` is not a list of non-empty strings, or a text is mostly outside
                the tokenizer's vocabulary.
        """
        texts = _convert_to_list(texts, "texts")
        check_text_coverage(self.tokenizer, [text for text in texts if isinstance(text, str)])
        batches = map(pool_features, self.iterate_text_features(texts))
        return _concatenate_batches(batches, len(texts), self.network.config.embedding_size)

    def classify(
        self,
        paths: ImageSources,
        labels: Sequence[str],
        frames: Sequence[int] | None = None,
    ) -> NDArray[np.float32]:
        """Compute zero-shot class probabilities: the softmax of `logits` over the labels.

        Args:
            paths: Image files, directories, manifests, DataFrames, PIL images, arrays or tensors.
            labels: Two or more mutually exclusive classes, which need not be in the knowledge pack.
                For findings that can occur together, use `medkco.predict`.
            frames: The frame index for each path; -1 for a whole file.

        Returns:
            float32 probabilities, shape (images, labels). Each row sums to 1.

        Raises:
            InputError: `labels` has fewer than two labels or two aliases of one label or is not
                a list, or an image cannot be read.
        """
        labels = _convert_to_list(labels, "labels")
        self.check_labels(labels, softmax=True)
        return torch.from_numpy(self.logits(paths, labels, frames)).softmax(dim=1).numpy()

    def logits(
        self,
        paths: ImageSources,
        labels: Sequence[str],
        frames: Sequence[int] | None = None,
    ) -> NDArray[np.float32]:
        """Compute zero-shot logits from each image's similarity to each label's prompts.

        They include the correction for classes that training never saw, or that of `adapt`.
        The logits of a volume are the mean over its slices.

        Args:
            paths: Image files, directories, manifests, DataFrames, PIL images, arrays or tensors.
            labels: The class names, which need not be in the knowledge pack.
            frames: The frame index for each path; -1 for a whole file.

        Returns:
            float32 logits, shape (images, labels).

        Raises:
            InputError: `labels` is empty or is not a list, or an image cannot be read.
        """
        labels = _convert_to_list(labels, "labels")
        compute_logits = self.build_class_scorer(labels)
        images = resolve_images(paths, frames)
        slices, image_indices = expand_volumes(images)
        batches = map(compute_logits, self.iterate_image_features(slices))
        logits = _concatenate_batches(batches, len(slices), len(labels))
        return pool_studies(logits, image_indices) if len(slices) > len(images) else logits

    def build_class_scorer(self, labels: Sequence[str]) -> Callable[[Tensor], Tensor]:
        """Encode the prompts of the mutually exclusive classes `labels`.

        Returns:
            A function from the image tower's output to float32 logits, shape (images, labels).

        Raises:
            InputError: `labels` is empty or is not a list.
        """
        label_features, calibration = self.encode_labels(labels), self.calibration
        weights = torch.zeros(len(labels), self.network.config.embedding_size, device=self.device)
        class_names = [calibration.find_adapted_class(self.pack, label) for label in labels]
        terms = [calibration.adaptation[name] for name in class_names if name]
        if len(terms) == len(labels):
            weights = weights.new_tensor([term.weights for term in terms])
            biases = weights.new_tensor([term.bias for term in terms])
        else:
            if calibration.adaptation:
                print_notice(
                    "The model's adaptation is not applied, because it covers only these classes: "
                    f"{'; '.join(calibration.adaptation)}."
                )
            biases = self.compute_unseen_offsets(labels, label_features)

        def compute_logits(image_features: Tensor) -> Tensor:
            logits = self.compute_label_logits(image_features, label_features)
            return logits + pool_features(image_features) @ weights.T + biases

        return compute_logits

    def compute_unseen_offsets(self, labels: Sequence[str], label_features: list[Tensor]) -> Tensor:
        """Return the logit offsets, shape (labels,), that correct for unseen classes in `labels`.

        Args:
            labels: Mutually exclusive classes.
            label_features: The result of `encode_labels` for `labels`.
        """
        reference = self.calibration.compute_reference_embedding(self.pack, labels)
        if reference is None:
            return torch.zeros(len(labels), device=self.device)
        reference_features = torch.from_numpy(reference).to(self.device)[None]
        return -self.compute_label_logits(reference_features, label_features)[0]

    def check_labels(self, labels: Sequence[str], *, softmax: bool) -> None:
        """Verify that each of `labels` can get a probability, with or without a `softmax`.

        Raises:
            InputError: `labels` is not a list, has an empty label or two aliases of one label, or
                has one label for a softmax.
        """
        check_is_list(labels, "labels")
        if softmax and len(labels) == 1:
            raise InputError(
                f"A softmax needs at least two labels, got {list(labels)!r}. Add an alternative "
                "such as 'normal', or use predict without --softmax."
            )
        labels_by_key: dict[str, str] = {}
        for label in labels:
            if not label.strip():
                raise InputError(f"A label is empty in {list(labels)!r}.")
            if (key := self.pack.get_label_key(label)) in labels_by_key:
                raise InputError(
                    f"'{labels_by_key[key]}' and '{label}' are the same label. Remove one of them."
                )
            labels_by_key[key] = label

    def encode_labels(self, labels: Sequence[str]) -> list[Tensor]:
        """Encode each label's prompt ensemble.

        Args:
            labels: The class names.

        Returns:
            One float32 tensor per label. For CLIP, the normalized mean over the prompts, shape
            (1, dim); for FILIP, shape (prompts, tokens, dim).

        Raises:
            InputError: `labels` is empty or is not a list.
        """
        check_is_list(labels, "labels")
        if not len(labels):
            raise InputError("'labels' is empty. Pass at least one label.")
        check_label_coverage(self.tokenizer, list(labels))
        return [features for _, features in self.encode_label_prompts(labels)]

    def encode_label_prompts(self, labels: Sequence[str]) -> list[tuple[str, Tensor]]:
        """Return `hash_prompts` and the result of `encode_labels` per label, without its checks."""
        ensembles = [build_label_prompts(self.pack, label) for label in labels]
        keys = [hash_prompts(tokenize_texts(self.tokenizer, ensemble)) for ensemble in ensembles]
        features_by_key = dict(self.label_embeddings.get_valid_tensors(self.network))
        misses = [
            pair for pair in zip(keys, ensembles, strict=True) if pair[0] not in features_by_key
        ]
        if prompts := [prompt for _, ensemble in misses for prompt in ensemble]:
            prompt_features = concatenate_features(list(self.iterate_text_features(prompts)))
            groups = prompt_features.split([len(ensemble) for _, ensemble in misses])
            for (key, _), group in zip(misses, groups, strict=True):
                features_by_key[key] = pool_features(group[None]) if group.ndim == 2 else group
        return [(key, features_by_key[key].to(self.device, copy=True)) for key in keys]

    @torch.no_grad()
    def compute_label_logits(self, image_features: Tensor, label_features: list[Tensor]) -> Tensor:
        """Compute logits from each image's mean similarity to each label's prompts.

        Args:
            image_features: The image tower's output.
            label_features: The result of `encode_labels`.

        Returns:
            float32 logits, shape (images, labels).
        """
        mean_similarities = [
            self.network.similarity(image_features, features)[0].mean(dim=1)
            for features in label_features
        ]
        return self.network.compute_logits(torch.stack(mean_similarities, dim=1))


def pool_embeddings(
    embeddings: NDArray[np.float32], group_indices: ArrayLike
) -> NDArray[np.float32]:
    """Return the L2-normalized mean of each group's `embeddings`, in order of appearance."""
    means = pool_studies(embeddings, group_indices)
    return means / np.linalg.norm(means, axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)


def _convert_to_list(values: Iterable[str], parameter_name: str) -> list[str]:
    check_is_list(values, parameter_name)
    return [str(value) if isinstance(value, str) else value for value in values]


def _concatenate_batches(
    batches: Iterator[Tensor], row_count: int, column_count: int
) -> NDArray[np.float32]:
    result = np.empty((row_count, column_count), np.float32)
    start = 0
    for batch in batches:
        result[start : start + len(batch)] = batch.cpu().numpy()
        start += len(batch)
    return result
