"""Training of the image tower through a fitted head, which stays fixed.

Starting from a fitted head avoids the large early gradients that would distort the features.
"""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from medkco.data.batching.augmentation import augment_images, sample_augmentation
from medkco.models.classifier_head import ClassifierHead
from medkco.models.devices import Precision, enable_autocast, select_precision
from medkco.models.model import Model
from medkco.progress import print_notice, track_progress
from medkco.training.classification.regression import fit_calibration
from medkco.training.classification.samples import FittingSamples
from medkco.training.classification.targets import Targets
from medkco.training.optimizer import compute_learning_rate_factor

_BATCH_SIZE = 16
_WARMUP_FRACTION = 0.1
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True, eq=False)
class FinetunedClassifier:
    """The weights with the lowest validation loss.

    Attributes:
        model: A copy of the model with the trained image tower.
        head: The head, calibrated for that tower.
        validation_logits: Its logits for the validation rows, on the CPU.
        epoch_count: The number of epochs that the tower was trained for.
    """

    model: Model
    head: ClassifierHead
    validation_logits: Tensor
    epoch_count: int


def finetune_tower(
    model: Model,
    head: ClassifierHead,
    data: FittingSamples,
    targets: Targets,
    prevalences: Tensor,
    *,
    epoch_count: int,
    learning_rate: float,
) -> FinetunedClassifier | None:
    """Train all layers of the image tower with AdamW, and validate after each epoch.

    Args:
        model: The image-text model, which is not modified.
        head: A head that was fitted to the model's features.
        data: The samples, which must include validation rows.
        targets: The targets of the samples.
        prevalences: The prevalences that `head` is calibrated for.
        epoch_count: The number of passes over the training rows.
        learning_rate: The peak learning rate.

    Returns:
        The result of the best epoch, or None if no epoch lowered the validation loss.
    """
    # Evaluation mode disables dropout and keeps the batch statistics that the head was fitted to.
    network = copy.deepcopy(model.network).eval()
    tower = network.image.requires_grad_(True)
    model = replace(model, network=network, image_feature_cache=None).with_image_cache()
    head = copy.deepcopy(head).to(model.device)
    images, training_count = data.samples.images, data.training_count
    validation_targets = targets.select_rows(np.arange(training_count, len(targets)))
    offsets = targets.compute_offsets(prevalences)
    training_prevalences = targets.select_rows(np.arange(training_count)).estimate_prevalences()
    training_shift = targets.compute_offsets(training_prevalences) - offsets
    # fp16 would need loss scaling.
    precision: Precision = "bf16" if select_precision(model.device) == "bf16" else "fp32"

    @torch.no_grad()
    def compute_validation_scores() -> Tensor:
        batches = model.iterate_encoder_features(images[training_count:])
        return torch.cat([head(tower, features).cpu() for features in batches]) - offsets

    def compute_loss(pixels: Tensor, indices: np.ndarray) -> Tensor:
        parameters = None
        # Augmentation would move the padding that encodes each image's patch grid.
        if not network.config.image.has_variable_grid:
            # No flips: the target may depend on the side, as `--target eye` does.
            parameters = sample_augmentation(
                model.pack.augmentation, np.zeros(len(indices), bool), rng, slice(None)
            )
        with enable_autocast(model.device, precision):
            features = tower.compute_features(augment_images(pixels, parameters).to(model.device))
        logits = head(tower, features, precision).cpu() + training_shift
        return targets.select_rows(indices).compute_loss(logits) / len(indices)

    rng = np.random.default_rng(0)
    optimizer = torch.optim.AdamW(tower.parameters(), learning_rate)
    batch_count = math.ceil(training_count / _BATCH_SIZE)
    step_count = epoch_count * batch_count
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: compute_learning_rate_factor(
            step, step_count, int(_WARMUP_FRACTION * step_count)
        ),
    )
    assert model.cache is not None
    best_loss = fit_calibration(compute_validation_scores(), validation_targets, prevalences).loss
    best_weights, result = None, None
    print_notice(f"Before fine-tuning: validation loss {best_loss / len(validation_targets):.4f}")
    for epoch in range(1, epoch_count + 1):
        batches = np.array_split(rng.permutation(training_count), batch_count)
        with ThreadPoolExecutor(torch.get_num_threads()) as executor, torch.enable_grad():
            for indices in track_progress(batches, f"Epoch {epoch} of {epoch_count}"):
                pixels = executor.map(model.cache.load_pixels, [images[index] for index in indices])
                compute_loss(torch.from_numpy(np.stack(list(pixels))), indices).backward()
                torch.nn.utils.clip_grad_norm_(tower.parameters(), _MAX_GRADIENT_NORM)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
        scores = compute_validation_scores()
        if not scores.isfinite().all():
            print_notice(f"Epoch {epoch}: the logits are not finite. Lower --learning-rate.")
            break
        scale, bias, loss = fit_calibration(scores, validation_targets, prevalences)
        print_notice(f"Epoch {epoch}: validation loss {loss / len(validation_targets):.4f}")
        if loss < best_loss:
            best_loss, best_weights = loss, copy.deepcopy(tower.state_dict())
            calibrated_head = ClassifierHead(
                head.prompt_features.cpu(),
                scale * head.weights.cpu(),
                scale * (head.bias.cpu() - offsets) + bias,
            )
            result = FinetunedClassifier(model, calibrated_head, scale * scores + bias, epoch)
    if best_weights:
        tower.load_state_dict(best_weights)
    return result
