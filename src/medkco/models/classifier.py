"""Zero-shot probabilities, for independent findings or for mutually exclusive classes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.data.samples.image_sources import ImageSources, resolve_images
from medkco.knowledge.prompts import build_contrast, build_label_prompts, parse_negated_label
from medkco.models.devices import Precision, enable_autocast
from medkco.models.model import Model


class ZeroShotClassifier:
    """Computes the probabilities of fixed labels, whose prompts are encoded once.

    Args:
        model: The image-text model.
        labels: The labels, which need not be in the model's pack.
        softmax: If True, the labels are mutually exclusive, as in `Model.classify`. If False, each
            probability is independent of the other labels: it comes from the model's calibration
            if that has the label, and otherwise from the label's contrast (see `build_contrast`).

    Attributes:
        prompts: The prompts of every label that the probabilities depend on, such as "no X" for X.

    Raises:
        InputError: If `labels` is invalid. See `Model.check_labels`.
    """

    def __init__(self, model: Model, labels: Sequence[str], *, softmax: bool) -> None:
        model.check_labels(labels, softmax=softmax)
        self.model = model
        self.softmax = softmax
        if softmax:
            self._compute_class_logits, prompted_labels = model.build_class_scorer(labels), labels
        else:
            self._compute_class_logits, prompted_labels = _build_finding_scorer(model, labels)
        self.prompts = {label: build_label_prompts(model.pack, label) for label in prompted_labels}

    def compute_probabilities(self, images: ImageSources) -> NDArray[np.float64]:
        """Return the probability of each label for each of `images`, shape (images, labels).

        Raises:
            InputError: If an image cannot be read.
        """
        batches = self.model.iterate_image_features(resolve_images(images))
        logits = torch.cat([self._compute_logits(image_features) for image_features in batches])
        return (logits.softmax(dim=1) if self.softmax else logits.sigmoid()).numpy()

    @torch.no_grad()
    def compute_log_odds(self, pixels: Tensor, precision: Precision) -> Tensor:
        """Compute log(p / (1 - p)) of each probability p.

        Args:
            pixels: A batch of float images on the model's device.
            precision: The autocast precision of the image tower.

        Returns:
            A float64 CPU tensor of shape (images, labels).
        """
        with enable_autocast(self.model.device, precision):
            image_features = self.model.network.image(pixels)
        logits = self._compute_logits(image_features)
        return _convert_to_log_odds(logits) if self.softmax else logits

    def _compute_logits(self, image_features: Tensor) -> Tensor:
        # In float32, probabilities near 1 would be rounded to ties.
        return self._compute_class_logits(image_features).cpu().double()


def _build_finding_scorer(
    model: Model, labels: Sequence[str]
) -> tuple[Callable[[Tensor], Tensor], Sequence[str]]:
    """Return a function from image features to log-odds on the CPU, and the labels it encoded."""
    pack, calibration = model.pack, model.calibration
    contrasts, biases = zip(*(define_log_odds(model, label) for label in labels), strict=True)
    prompted_labels = list(dict.fromkeys(label for contrast in contrasts for label in contrast))
    label_features = model.encode_labels(prompted_labels)
    weights = torch.tensor(
        [[contrast.get(label, 0) for contrast in contrasts] for label in prompted_labels],
        dtype=torch.float64,
    )
    adapted_classes = list(calibration.adaptation)
    class_indices = {
        label_index: adapted_classes.index(name)
        for label_index, label in enumerate(labels)
        if (name := calibration.find_adapted_class(pack, label))
    }
    compute_class_logits = model.build_class_scorer(adapted_classes) if class_indices else None

    def compute_log_odds(image_features: Tensor) -> Tensor:
        label_logits = model.compute_label_logits(image_features, label_features)
        log_odds = label_logits.cpu().double() @ weights + weights.new_tensor(biases)
        if compute_class_logits:
            class_log_odds = _convert_to_log_odds(
                compute_class_logits(image_features).cpu().double()
            )
            log_odds[:, list(class_indices)] = class_log_odds[:, list(class_indices.values())]
        return log_odds

    return compute_log_odds, prompted_labels + (adapted_classes if class_indices else [])


def define_log_odds(model: Model, label: str) -> tuple[dict[str, float], float]:
    """Return the weights of zero-shot logits, by label, and a bias. Their sum is the log-odds."""
    pack, prior_log_odds = model.pack, model.calibration.prior_log_odds
    name = pack.find(label) or label.strip()
    for sign, finding in ((1, name), (-1, pack.find(parse_negated_label(name)))):
        if finding in prior_log_odds:
            return {finding: sign}, sign * prior_log_odds[finding]
    return build_contrast(pack, label), 0


def _convert_to_log_odds(logits: Tensor) -> Tensor:
    """Return each class's log-odds against all other classes, given softmax `logits`."""
    is_same_label = torch.eye(logits.shape[1], dtype=torch.bool)
    return logits - logits[:, None].masked_fill(is_same_label, -torch.inf).logsumexp(dim=2)
