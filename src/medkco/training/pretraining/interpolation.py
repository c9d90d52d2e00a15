"""Interpolation between the starting weights and the trained weights (WiSE-FT)."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from medkco.models.lora import DOWN_PROJECTION_NAME


class WeightInterpolation:
    """Records the present weights of a network as the start of an interpolation.

    Args:
        network: The network, before its first step and before any checkpoint is restored.
        trained_fraction: The position between the starting weights (0) and the trained ones (1).
    """

    def __init__(self, network: nn.Module, trained_fraction: float) -> None:
        self._network = network
        self._trained_fraction = trained_fraction
        self._starting_weights = self._copy_weights()

    @contextmanager
    def apply_weights(self) -> Iterator[None]:
        """Give the network the interpolated weights in the block, then restore the trained ones."""
        trained_weights = self._copy_weights()
        for name, tensor in self._get_changing_weights().items():
            starting_tensor = self._starting_weights[name].to(tensor.device)
            tensor.lerp_(starting_tensor, 1 - self._trained_fraction)
        try:
            yield
        finally:
            for name, tensor in self._get_changing_weights().items():
                tensor.copy_(trained_weights[name])

    def _get_changing_weights(self) -> dict[str, Tensor]:
        if self._trained_fraction == 1:
            return {}
        # Scaling one of an adapter's two factors scales the weight difference linearly.
        weights = {
            name: parameter.detach()
            for name, parameter in self._network.named_parameters()
            if parameter.requires_grad and DOWN_PROJECTION_NAME not in name
        }
        buffers = self._network.named_buffers()
        return weights | {name: buffer for name, buffer in buffers if ".running_" in name}

    def _copy_weights(self) -> dict[str, Tensor]:
        weights = self._get_changing_weights()
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
