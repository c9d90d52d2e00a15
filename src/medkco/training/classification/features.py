"""The inputs of the logistic regression: zero-shot scores, and principal components."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from medkco.data.images.inputs import ImageRef
from medkco.errors import InputError
from medkco.models.classifier_head import ClassifierHead, compute_head_inputs
from medkco.models.model import Model
from medkco.training.classification.prior import PromptPrior

# These two limit the memory to 2 kB per image, whatever the dimension of the features.
_MAX_COMPONENT_COUNT, _MAX_SAMPLE_SIZE = 512, 4096
# The embedding's fraction of the total variance. The pooled features have the rest.
_EMBEDDING_VARIANCE_FRACTION = 0.2
# Each feature's variance is shrunk toward the mean variance with the weight of this many rows.
_VARIANCE_PRIOR_ROW_COUNT = 10


@dataclass(frozen=True, eq=False)
class Projection:
    """An affine map from the concatenated results of `compute_head_inputs` to the columns to fit.

    Attributes:
        prior: The prompts.
        weights: Shape (inputs, scores + components): the zero-shot scores come first.
        bias: Shape (scores + components,).
    """

    prior: PromptPrior
    weights: Tensor
    bias: Tensor

    def build_head(self, weights: Tensor, bias: Tensor) -> ClassifierHead:
        """Return the head whose logits are `columns @ weights + bias`."""
        weights = weights.expand(-1, len(bias))
        return ClassifierHead(
            self.prior.prompt_features, self.weights @ weights, self.bias @ weights + bias
        )


@torch.no_grad()
def encode_images(
    model: Model, images: Sequence[ImageRef], prior: PromptPrior, training_count: int
) -> tuple[Tensor, Projection]:
    """Run the image tower once on each image, and reduce its outputs.

    Args:
        model: The image-text model.
        images: The training images, followed by the validation images.
        prior: The prompts.
        training_count: The number of training images. The components are those of a sample of them.

    Returns:
        The columns of `Projection`, on the CPU with one row per image, and that projection.

    Raises:
        InputError: If an image is unreadable, or the tower's output is not finite.
    """
    sample_indices = np.random.default_rng(0).permutation(training_count)[:_MAX_SAMPLE_SIZE]
    other_indices = np.setdiff1d(np.arange(len(images)), sample_indices)
    prompt_features = prior.prompt_features.to(model.device)

    def iterate_inputs(indices: np.ndarray) -> Iterator[Tensor]:
        for features in model.iterate_encoder_features([images[index] for index in indices]):
            inputs = compute_head_inputs(
                model.network.image, features, prompt_features, model.image_precision
            )
            batch = torch.cat(inputs, dim=1).cpu()
            if not batch.isfinite().all():
                raise InputError("The model's image features are not finite.")
            yield batch

    sample_inputs = torch.cat(list(iterate_inputs(sample_indices)))
    projection = _fit_projection(sample_inputs, prior)
    columns = torch.empty(len(images), len(projection.bias))
    columns[torch.from_numpy(sample_indices)] = sample_inputs @ projection.weights + projection.bias
    start = 0
    for batch in iterate_inputs(other_indices) if len(other_indices) else ():
        batch_indices = torch.from_numpy(other_indices[start : start + len(batch)])
        columns[batch_indices] = batch @ projection.weights + projection.bias
        start += len(batch)
    return columns, projection


def _fit_projection(inputs: Tensor, prior: PromptPrior) -> Projection:
    """Standardize `inputs` to a total variance of 1, and find their principal components."""
    row_count = len(inputs)
    embedding_start, feature_start = len(prior.prompt_features), len(prior.weights)
    means, variances = inputs.mean(dim=0), inputs.var(dim=0, correction=0)
    embedding_variances = variances[embedding_start:feature_start]
    feature_variances = variances[feature_start:]
    precisions = 1 / (
        row_count * feature_variances + _VARIANCE_PRIOR_ROW_COUNT * feature_variances.mean()
    )
    fraction = _EMBEDDING_VARIANCE_FRACTION
    squared_scales = [
        torch.zeros(embedding_start),
        (fraction / embedding_variances.sum()).expand(len(embedding_variances)),
        (1 - fraction) * precisions / (precisions * feature_variances).sum(),
    ]
    # If all images are equal, the variances are 0.
    scales = torch.cat(squared_scales).sqrt().nan_to_num(nan=0, posinf=0)
    component_count = min(_MAX_COMPONENT_COUNT, *inputs.shape)
    axes = randomized_svd(
        (inputs - means).mul_(scales).numpy(), component_count, n_iter=1, random_state=0
    )[2]
    component_weights = scales[:, None] * torch.from_numpy(axes).T
    prior_weights = torch.zeros(len(means), len(prior.bias))
    prior_weights[:feature_start] = prior.weights
    return Projection(
        prior,
        torch.cat([prior_weights, component_weights], dim=1),
        torch.cat([prior.bias, -means @ component_weights]),
    )
