"""The settings schema of the hardware and the logs, for pretraining and for captioners."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from medkco.schema import Schema


class RuntimeSettings(Schema):
    """Hardware use, checkpointing and logging. Only these may change when a run resumes."""

    device: str = Field(default="auto", description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        default="auto",
        description="Autocast precision. `auto` selects `bf16` if the hardware supports it, else "
        "`fp16` with loss scaling on a GPU and `fp32` on a CPU. The loss is always `fp32`.",
    )
    workers: NonNegativeInt | None = Field(
        default=None,
        description="Number of data loader processes. If null, 0 on a CPU and up to 8 on a GPU. "
        'With workers on Windows or macOS, a script needs an `if __name__ == "__main__":` guard.',
    )
    micro_batch: PositiveInt | None = Field(
        default=None,
        description="Number of items to encode at a time, to reduce memory. The loss still uses "
        "the whole batch.",
    )
    checkpoint_activations: bool = Field(
        default=False,
        description="Recompute each block's activations in the backward pass, to reduce memory.",
    )
    compile: bool | None = Field(
        default=None,
        description="Apply `torch.compile`: with static shapes to both towers, the augmentation "
        "and the loss, and otherwise to the image tower. If null, true for pretraining on a GPU "
        "with static shapes that fine-tunes an encoder for at least 5,000 steps.",
    )
    static_shapes: bool | None = Field(
        default=None,
        description="Pad and mask pretraining batches to a few shapes. If null, true on a GPU. It "
        "has no effect with `micro_batch` or `checkpoint_activations`.",
    )
    cuda_graphs: bool = Field(
        default=True,
        description="Replay each step as a CUDA graph. It requires static shapes and one process.",
    )
    resident_fraction: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="Keep the pixels or cached features of all training images on the GPU if they "
        "take at most this fraction of its free memory.",
    )
    checkpoint_minutes: NonNegativeFloat = Field(
        default=5, description="Interval between checkpoints, in minutes."
    )
    validate_every: PositiveInt | None = Field(
        default=None,
        description="Interval between validations, in steps. Validation also runs at the end of "
        "each stage.",
    )
    tensorboard: bool = Field(
        default=False,
        description="Write TensorBoard logs to `RUN/tensorboard`. Needs the `tensorboard` extra.",
    )
    mlflow: bool = Field(
        default=False,
        description="Log metrics and settings to the MLflow store at `MLFLOW_TRACKING_URI`. Needs "
        "the `mlflow` extra.",
    )
    wandb: bool = Field(
        default=False,
        description="Log metrics and settings to Weights & Biases. Needs the `wandb` extra.",
    )

    @property
    def recomputes_activations(self) -> bool:
        """Whether the backward pass repeats a part of the forward pass."""
        return bool(self.micro_batch) or self.checkpoint_activations
