"""The trainable heads that follow an encoder."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkco.models.optimizations.dropout import FastDropout

# Keeps a nearly constant feature from being amplified, relative to the mean variance.
_VARIANCE_FLOOR_FRACTION = 1e-3
# Keeps a residual head from amplifying rounding errors, relative to the size of the mean.
_MIN_RELATIVE_STD = 0.03


class StandardizedHead(nn.Module):
    """Standardization with fixed statistics, dropout and a linear projection.

    Medical images of one modality occupy a small region of a general encoder's feature space, so
    their differences are small relative to their mean unless the features are standardized.

    Args:
        feature_dim: The input dimension.
        embedding_dim: The output dimension.
        dropout_probability: The dropout probability of the standardized features.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, feature_dim: int, embedding_dim: int, dropout_probability: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("std", torch.ones(feature_dim))
        self.dropout = FastDropout(dropout_probability)
        self.linear = nn.Linear(feature_dim, embedding_dim, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` of shape (..., feature_dim) to shape (..., embedding_dim)."""
        return self.linear(self.dropout((features - self.mean) / self.std))

    @torch.no_grad()
    def fit_standardization(self, feature_batches: Iterable[Tensor]) -> None:
        """Set the statistics to those of `feature_batches`, each of shape (..., feature_dim)."""
        mean, std = _compute_statistics(feature_batches)
        self.mean.copy_(mean)
        self.std.copy_(std)


class ResidualHead(nn.Module):
    """A trainable linear correction to a published encoder's embedding, initially zero.

    Like `StandardizedHead` it standardizes its input, but it removes the mean by projecting out its
    direction. The head therefore has no bias, and can be merged into any linear layer for export.

    Args:
        feature_dim: The input dimension.
        embedding_dim: The output dimension.
        dropout_probability: The dropout probability of the standardized features.
    """

    mean_direction: Tensor
    std: Tensor

    def __init__(self, feature_dim: int, embedding_dim: int, dropout_probability: float) -> None:
        super().__init__()
        self.register_buffer("mean_direction", torch.zeros(feature_dim))
        self.register_buffer("std", torch.ones(feature_dim))
        self.dropout = FastDropout(dropout_probability)
        self.weight = nn.Parameter(torch.zeros(embedding_dim, feature_dim))

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` of shape (batch, feature_dim) to shape (batch, embedding_dim)."""
        features = features.float() / self.std
        mean_components = (features * self.mean_direction).sum(dim=1, keepdim=True)
        return F.linear(self.dropout(features - mean_components * self.mean_direction), self.weight)

    def compute_matrix(self) -> Tensor:
        """Return the matrix, shape (embedding_dim, feature_dim), that the head applies."""
        mean_term = torch.outer(self.weight @ self.mean_direction, self.mean_direction)
        return (self.weight - mean_term) / self.std

    @torch.no_grad()
    def fit_standardization(self, feature_batches: Iterable[Tensor], output_std: Tensor) -> None:
        """Set the statistics, so that the learning rate means the same for every encoder.

        Args:
            feature_batches: Inputs, each of shape (batch, feature_dim).
            output_std: The scalar standard deviation that the standardized features get.
        """
        mean, std = _compute_statistics(feature_batches)
        std = std.maximum(_MIN_RELATIVE_STD * (mean.abs() + mean.abs().mean()))
        self.mean_direction.copy_(F.normalize(mean / std, dim=0))
        self.std.copy_(std / output_std)


def _compute_statistics(feature_batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the mean and the positive standard deviation of each feature."""
    moment_sums, row_count = torch.zeros((), dtype=torch.float64), 0
    for batch in feature_batches:
        rows = batch.flatten(0, -2).double()
        moment_sums = moment_sums + torch.stack([rows.sum(dim=0), rows.square().sum(dim=0)])
        row_count += len(rows)
    mean, mean_square = moment_sums / row_count
    variance = (mean_square - mean.square()).clamp(min=0)
    variance = variance.clamp(min=_VARIANCE_FLOOR_FRACTION * variance.mean())
    return mean, variance.sqrt().where(variance > 0, 1)
