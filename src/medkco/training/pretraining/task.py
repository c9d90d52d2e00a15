"""Contrastive pretraining under a curriculum."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from medkco.curriculum.epochs import compute_epoch_progress, count_first_epoch_steps
from medkco.curriculum.plan import Plan
from medkco.curriculum.sampler import CurriculumSampler
from medkco.data.audit.sources import group_sources
from medkco.data.batching.batches import Batch, BatchDataset
from medkco.data.batching.pairs import DESCRIPTION_LEVEL, Pairs
from medkco.data.batching.static_batches import StaticBatchDataset
from medkco.data.batching.static_tokens import HostTokens
from medkco.data.samples.table import SampleTable
from medkco.knowledge.pack import Pack
from medkco.models.calibration import Calibration
from medkco.models.dual_encoder import DualEncoder
from medkco.models.model import Model
from medkco.models.storage import save_model
from medkco.objective.alpha import compute_alpha, compute_progress
from medkco.objective.gather import all_gather_with_gradients
from medkco.runs.directory import RunDirectory
from medkco.settings.pretraining import Settings
from medkco.training.compilation import compile_with_fallback
from medkco.training.loading import copy_to_device
from medkco.training.pretraining.calibration import compute_mean_embeddings
from medkco.training.pretraining.image_features import TrainingFeatures
from medkco.training.pretraining.interpolation import WeightInterpolation
from medkco.training.pretraining.losses import compute_losses
from medkco.training.pretraining.planning import (
    build_label_targets,
    build_plan,
    build_text_sampler,
    compute_sampling_weights,
    format_stage_name,
    needs_ranking,
    summarize_stages,
)
from medkco.training.pretraining.ranking import rank_descriptions
from medkco.training.pretraining.resident_inputs import ResidentTextFeatures, load_resident_images
from medkco.training.pretraining.towers import DynamicTowers, StaticTowers, select_text_layout
from medkco.training.pretraining.validation import Validator, compute_validation_score
from medkco.training.runtime import Runtime
from medkco.training.selection import WeightSelector
from medkco.training.task import Task, TrainingStage

# An estimate: two minutes of compilation, which saves about 25 ms in each step.
_MIN_COMPILED_STEP_COUNT = 5000


class PretrainingTask(Task):
    """Trains a dual encoder with the asymmetric contrastive loss.

    Args:
        model: The initial model, with its caches and a pack that omits held-out labels.
        full_pack: The pack to save with the model, including the texts of held-out labels.
        samples: The samples of all splits.
        settings: The run's settings.
        run: The directory for the plan, the ranking and the model.
        runtime: The device and the process group.
    """

    network: DualEncoder

    def __init__(
        self,
        model: Model,
        full_pack: Pack,
        samples: SampleTable,
        settings: Settings,
        run: RunDirectory,
        runtime: Runtime,
    ) -> None:
        super().__init__()
        self.network = model.network
        self._full_pack = full_pack
        self._settings = settings
        self._run = run
        self._runtime = runtime
        self._training_samples = samples.select_splits("train")
        self._pairs = Pairs.from_rows(self._training_samples.rows)
        if run.has_rows and (settings.loss.label_weight or settings.loss.cross_source_weight < 1):
            # Sources may be corrected for the leak check, but a run keeps the loss it started with.
            stored_rows = run.read_training_rows()
            if len(stored_rows) == len(self._training_samples):
                self._pairs = replace(self._pairs, source_indices=group_sources(stored_rows)[0])
        self._initial_plan = build_plan(self._pairs, model.pack, settings)
        self._plan = self._initial_plan  # The ranking replaces it.
        self.step_count = self._initial_plan.steps
        self._text_sampler = build_text_sampler(self._pairs, model.pack, settings)
        self._label_targets = build_label_targets(self._pairs, model.pack, settings)
        # The priors calibrate only the trained weights.
        if self._label_targets and settings.selection.interpolation == 1:
            prior_log_odds = self._label_targets.compute_prior_log_odds()
            model = replace(model, calibration=Calibration(prior_log_odds=prior_log_odds))
        self._model = model
        self._features = TrainingFeatures(model, self._training_samples)
        self._uses_cached_features = bool(model.image_feature_cache) and not settings.data.augment
        self._resident_images: Tensor | None = None
        self._text_features = ResidentTextFeatures(model)
        self.has_static_shapes = runtime.uses_static_shapes
        should_compile = self._should_compile()
        self._encode_batch: StaticTowers | DynamicTowers
        self._compute_losses = compute_losses
        if self.has_static_shapes:
            self._encode_batch = StaticTowers(model, should_compile)
            if should_compile:
                self._compute_losses = compile_with_fallback(compute_losses, "the loss")
        else:
            runtime_settings = settings.runtime.model_copy(update={"compile": should_compile})
            self._encode_batch = DynamicTowers(model, runtime_settings, self._uses_cached_features)
        self._validator = Validator(model, samples, settings, self.step_count, run, runtime)

    def prepare_training(self) -> None:
        """Fill the caches, and fit the input statistics of a new image head."""
        self.network.eval()
        if self._uses_cached_features:
            self._features.fill_cache(self._validator.samples.scan.digests, self._runtime)
        if not (self._settings.model.start_from and self.network.image.has_fitted_head):
            self._features.fit_standardization()
        self._interpolation = WeightInterpolation(
            self.network, self._settings.selection.interpolation
        )
        # A shorter run would load more images than it uses.
        local_batch_size = self._settings.optimizer.batch_size // self._runtime.world_size
        if self.step_count * local_batch_size >= len(self._pairs.rows):
            source = self._features if self._uses_cached_features else self._model.cache
            assert source is not None
            self._resident_images = load_resident_images(source, self._pairs.rows, self._runtime)

    def prepare_batch(self, batch: Batch) -> Batch:
        """Add the image inputs and the cached text features that the loader does not provide.

        The result has no `row_indices`, because a Python value would be part of a graph's bucket.
        """
        if isinstance(batch.texts, HostTokens):
            batch = batch._replace(texts=self._text_features.load_features(batch.texts))
        if self._resident_images is not None:
            indices = copy_to_device(torch.tensor(batch.row_indices), self._runtime.device)
            images = self._resident_images.index_select(0, indices)
        elif self._uses_cached_features:
            images = self._features.load_features(batch.row_indices)
        else:
            return batch._replace(row_indices=[])
        if self._uses_cached_features:
            return batch._replace(row_indices=[], image_features=images)
        return batch._replace(row_indices=[], pixels=images)

    def forward(self, batch: Batch, schedule: Mapping[str, Any]) -> dict[str, Tensor | float]:
        """Compute the loss over the pairs of all processes. See `Task.forward`."""
        image_features, text_features = self._encode_batch(batch)
        with torch.autocast(image_features.device.type, enabled=False):
            logits = self.network.compute_logits(
                self._gather_similarities(image_features, text_features)
            )
            losses = self._compute_losses(logits, batch, self._settings.loss, schedule)
        temperature = 1 / self.network.compute_scale().detach()
        return {**losses, "alpha": schedule["alpha"], "temperature": temperature}

    def get_schedule(self, step: int) -> dict[str, float]:
        """Return `alpha`, the text-to-image weight, and `progress` in [0, 1] at `step`."""
        loss_settings = self._settings.loss
        progress = alpha_progress = compute_progress(step, self.step_count)
        if loss_settings.alpha_unit == "epoch":
            alpha_progress = compute_epoch_progress(self._plan, step, self._settings.epochs)
        alpha = loss_settings.max_alpha * compute_alpha(alpha_progress, loss_settings.alpha)
        return {"alpha": alpha, "progress": progress}

    def count_first_epoch_steps(self) -> int:
        """Return the step count of one epoch of the first stage."""
        return count_first_epoch_steps(self._plan, self._settings.epochs)

    def get_module_learning_rates(self) -> dict[nn.Module, float]:
        """Return the learning rates of the two encoders."""
        optimizer_settings = self._settings.optimizer
        return {
            self.network.image.encoder: optimizer_settings.resolved_image_learning_rate,
            self.network.text.encoder: optimizer_settings.resolved_text_learning_rate,
        }

    def iterate_stages(self) -> Iterator[TrainingStage]:
        """Yield the label stages, then rank the captions, then yield the description stages."""
        plan, label_stage_count = self._initial_plan, 0
        if needs_ranking(self._pairs, self._settings.curriculum):
            label_stage_count = sum(stage.level < DESCRIPTION_LEVEL for stage in plan.stages)
            yield from self._prepare_stages(plan)[:label_stage_count]
            typicality = self._load_or_compute_ranking()["typicality"].to_numpy()
            plan = build_plan(self._pairs, self._model.pack, self._settings, typicality)
        yield from self._prepare_stages(plan)[label_stage_count:]

    def run_validation(self, step: int) -> dict[str, float]:
        """Return the zero-shot and retrieval metrics at `step`, if there are validation rows."""
        with self._interpolation.apply_weights():
            return self._validator.run_validation(step)

    def build_selector(self) -> WeightSelector:
        """Select among the weights of the last stage, if there are enough validation rows."""
        selection = self._settings.selection
        if not self._validator.can_select_weights:
            return WeightSelector()
        # The steps come from the plan before the ranking, so that they are known on resume.
        first_step = self._initial_plan.start_steps[-2]
        steps = np.linspace(first_step, self.step_count, selection.validation_count + 1)[1:]
        return WeightSelector(
            set(map(math.ceil, steps)), selection.early_stopping, selection.tolerance
        )

    def compute_score(self, validation_metrics: Mapping[str, float]) -> float:
        """Return the result of `compute_validation_score` for `validation_metrics`."""
        return compute_validation_score(validation_metrics, self._validator.row_counts)

    def save_model(self) -> None:
        """Complete the calibration, and write the model directory."""
        with self._interpolation.apply_weights():
            model = replace(
                self._model, pack=self._full_pack, calibration=self._complete_calibration()
            )
            self._runtime.run_on_main_process(lambda: save_model(model, self._run.model_directory))

    def _should_compile(self) -> bool:
        if self._settings.runtime.compile is not None:
            return self._settings.runtime.compile
        trains_only_heads = (
            self._uses_cached_features
            and self.network.config.image.frozen_layers == "all"
            and self.network.text.has_frozen_features
        )
        return (
            self._runtime.device.type == "cuda"
            and self.has_static_shapes
            and self.step_count >= _MIN_COMPILED_STEP_COUNT
            and not trains_only_heads
        )

    def _complete_calibration(self) -> Calibration:
        calibration = self._model.calibration
        # FILIP's similarity is not linear in the embedding, so a mean has no use.
        if self._settings.loss.center_unseen and self._settings.model.framework == "clip":
            self.network.eval()
            means = compute_mean_embeddings(self._model, self._pairs, self._runtime)
            calibration = calibration.model_copy(update={"mean_embeddings": means})
        return calibration

    def _gather_similarities(self, image_features: Tensor, text_features: Tensor) -> Tensor:
        """Compare the local images with all unique texts, then gather the rows of all processes.

        Returns:
            Both directions, shape (pairs, unique texts, 2).
        """
        image_to_text, text_to_image = self.network.similarity(
            image_features, all_gather_with_gradients(text_features)
        )
        return all_gather_with_gradients(torch.stack([image_to_text, text_to_image.T], 2))

    def _prepare_stages(self, plan: Plan) -> list[TrainingStage]:
        """Store `plan` in the run directory, and return its stages with their batches."""
        self._plan = plan
        if self._runtime.is_main_process:
            self._run.write_plan(summarize_stages(plan, self._pairs))
        sampler = CurriculumSampler(
            plan,
            self._settings.optimizer.batch_size,
            seed=self._settings.seed,
            rank=self._runtime.rank,
            world_size=self._runtime.world_size,
            weights=compute_sampling_weights(self._pairs, self._settings.curriculum.balance),
        )
        loads_pixels = not self._uses_cached_features and self._resident_images is None
        dynamic_batches = BatchDataset(
            self._text_sampler,
            sampler,
            self._model.cache if loads_pixels else None,
            self._model.tokenizer,
            augment=self._settings.data.augment,
            label_targets=self._label_targets,
        )
        batches = (
            StaticBatchDataset(dynamic_batches, select_text_layout(self._model))
            if self.has_static_shapes
            else dynamic_batches
        )
        return [
            TrainingStage(format_stage_name(stage), end_step, batches)
            for stage, end_step in zip(plan.stages, plan.start_steps[1:], strict=True)
        ]

    def _load_or_compute_ranking(self) -> pd.DataFrame:
        """The ranking is stored, because a resumed run lacks the weights that computed it."""
        ranking = self._runtime.run_on_main_process(self._run.read_ranking)
        if ranking is None:
            ranking = rank_descriptions(
                self._model, self._training_samples, self._pairs, self._settings, self._runtime
            )
            if self._runtime.is_main_process:
                self._run.write_ranking(ranking)
        return ranking
