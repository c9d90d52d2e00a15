"""A model with a fitted head, and the two files that the head adds to a model directory."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.data.images.volumes import expand_volumes
from medkco.data.samples.image_sources import ImageSources, resolve_images
from medkco.data.samples.studies import pool_studies
from medkco.errors import InputError, check_is_list
from medkco.files import StrPath, read_json, write_json
from medkco.knowledge.pack import Pack
from medkco.models.classifier_config import ClassifierConfig
from medkco.models.classifier_head import ClassifierHead, convert_to_probabilities
from medkco.models.devices import Precision, enable_autocast
from medkco.models.model import Model
from medkco.models.weights import read_tensors, write_tensors
from medkco.schema import validate_schema

FORMAT_VERSION = 1
CLASSIFIER_FILE = "classifier.json"
HEAD_FILE = "head.safetensors"

_MIN_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False, kw_only=True)
class Classifier(Model):
    """A model with a calibrated head for fixed classes, which `medkco.fit` saved.

    `medkco.load` returns it for a classifier directory. It embeds images and texts as a `Model`.

    Attributes:
        head: Maps the image tower's features to logits.
        config: The classes, their thresholds and the summary of the fit.
    """

    head: ClassifierHead
    config: ClassifierConfig

    @classmethod
    def from_model(cls, model: Model, head: ClassifierHead, config: ClassifierConfig) -> Self:
        """Return a classifier that shares the towers of `model`."""
        model_fields = {field.name: getattr(model, field.name) for field in fields(Model)}
        return cls(**model_fields, head=head.to(model.device), config=config)

    @property
    def classes(self) -> list[str]:
        """The class names, in column order. Grades are in ascending order."""
        return list(self.config.classes)

    @property
    def single_label(self) -> bool:
        """Whether the classes are mutually exclusive, as grades are."""
        return self.config.kind != "multi-label"

    @property
    def ordinal(self) -> bool:
        """Whether the classes are grades."""
        return self.config.kind == "ordinal"

    @property
    def target(self) -> str | None:
        """The manifest column with the classes, or None for the label columns."""
        return self.config.target

    @property
    def prompts(self) -> dict[str, list[str]]:
        """The prompts that the head started from, by label."""
        return self.config.prompts

    @property
    def class_thresholds(self) -> NDArray[np.float64] | None:
        """The minimum probability of each class, or None if thresholds alone do not decide."""
        return None if self.single_label else np.array(self.config.thresholds)

    def with_modality(self, modality: StrPath | Pack | None) -> Self:
        """Return this classifier: its head and classes depend on the pack of its fit."""
        return self

    def classify(
        self,
        paths: ImageSources,
        labels: Sequence[str] = (),
        frames: Sequence[int] | None = None,
    ) -> NDArray[np.float32]:
        """Compute the calibrated probabilities of the classes. A volume gets its slices' mean.

        Args:
            paths: The images.
            labels: The classes to return. By default, all of `classes`.
            frames: The frame index for each path; -1 for a single-frame file.

        Returns:
            float32 probabilities, shape (images, labels).

        Raises:
            InputError: A label is not one of `classes`, or an image cannot be read.
        """
        class_indices = self.find_class_indices(labels)
        probabilities = self._compute_pooled_probabilities(paths, frames)
        return probabilities[:, class_indices].astype(np.float32)

    def logits(
        self,
        paths: ImageSources,
        labels: Sequence[str] = (),
        frames: Sequence[int] | None = None,
    ) -> NDArray[np.float32]:
        """Compute the logits of the probabilities of `classify`, which has the same arguments.

        Returns:
            float32 log-probabilities, or log-odds for a multi-label task, shape (images, labels).
        """
        class_indices = self.find_class_indices(labels)
        probabilities = torch.from_numpy(self._compute_pooled_probabilities(paths, frames))
        if self.single_label:
            logits = probabilities.clamp(min=_MIN_PROBABILITY).log()
        else:
            logits = probabilities.logit(_MIN_PROBABILITY)
        return logits[:, class_indices].float().numpy()

    def compute_probabilities(self, images: ImageSources) -> NDArray[np.float64]:
        """Return the float64 probabilities of `images`, shape (images, classes).

        Raises:
            InputError: An image cannot be read.
        """
        batches = [
            self._run_head(features, self.image_precision)
            for features in self.iterate_encoder_features(resolve_images(images))
        ]
        return torch.cat(batches).numpy() if batches else np.empty((0, len(self.classes)))

    def compute_decisions(self, probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Apply the stored thresholds.

        Args:
            probabilities: The probabilities of all classes, shape (rows, classes).

        Returns:
            The mask of the predicted classes, of the same shape.
        """
        return self.config.compute_decisions(np.asarray(probabilities))

    @torch.no_grad()
    def compute_log_odds(self, pixels: Tensor, precision: Precision) -> Tensor:
        """Return the float64 log-odds of each class on the CPU, for a batch of float `pixels`."""
        with enable_autocast(self.device, precision):
            features = self.network.image.compute_features(pixels)
        return self._run_head(features, precision).logit(_MIN_PROBABILITY)

    def find_class_indices(self, labels: Sequence[str]) -> list[int]:
        """Return the index in `classes` of each of `labels`, or all indices if there are none.

        Raises:
            InputError: A label is neither a class nor an alias of one.
        """
        check_is_list(labels, "labels")
        indices = {self.pack.get_label_key(name): index for index, name in enumerate(self.classes)}
        class_indices = []
        for label in map(str, labels):
            if label in self.classes:
                class_indices.append(self.classes.index(label))
            elif (key := self.pack.get_label_key(label)) in indices:
                class_indices.append(indices[key])
            else:
                raise InputError(
                    f"The classifier has no class '{label}'. "
                    f"Its classes are: {'; '.join(self.classes)}."
                )
        return class_indices or list(range(len(self.classes)))

    def _compute_pooled_probabilities(
        self, paths: ImageSources, frames: Sequence[int] | None
    ) -> NDArray[np.float64]:
        slices, image_indices = expand_volumes(images := resolve_images(paths, frames))
        probabilities = self.compute_probabilities(slices)
        has_volumes = len(slices) > len(images)
        return pool_studies(probabilities, image_indices) if has_volumes else probabilities

    @torch.no_grad()
    def _run_head(self, features: Tensor, precision: Precision) -> Tensor:
        logits = self.head(self.network.image, features, precision)
        # In float32, probabilities near 1 would be rounded to ties.
        return convert_to_probabilities(logits.cpu().double(), self.config.kind)


def write_head(model: Model, output_directory: Path) -> None:
    """If `model` is a `Classifier`, write its head and config into the model directory."""
    if isinstance(model, Classifier):
        config = {"format_version": FORMAT_VERSION, **model.config.model_dump(mode="json")}
        write_json(output_directory / CLASSIFIER_FILE, config)
        write_tensors(output_directory / HEAD_FILE, model.head.state_dict())


def attach_head(model: Model, directory: Path) -> Model:
    """Return `model` as a `Classifier` if its `directory` has a head, and otherwise unchanged.

    Raises:
        InputError: The files of the head are missing, corrupt or in a newer format.
    """
    config_path, head_path = directory / CLASSIFIER_FILE, directory / HEAD_FILE
    if not config_path.exists() and not head_path.exists():
        return model
    content = read_json(config_path, FORMAT_VERSION)
    del content["format_version"]
    config = validate_schema(ClassifierConfig, content, str(config_path))
    tensors = read_tensors(head_path)
    output_count = len(config.classes) - (config.kind == "ordinal")
    has_all_keys = tensors.keys() == {"prompt_features", "weights", "bias"}
    if not has_all_keys or tensors["bias"].shape != (output_count,):
        raise InputError(f"{head_path} does not match the classes in {config_path}.")
    return Classifier.from_model(model, ClassifierHead(**tensors), config)
