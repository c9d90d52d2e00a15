"""Training of a captioner by teacher forcing."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from medkco.captioning.baselines import write_training_embeddings
from medkco.captioning.batches import (
    CaptionBatch,
    CaptionBatchDataset,
    ImageBatch,
    compute_caption_weights,
    precompute_patch_features,
)
from medkco.captioning.captioner import Captioner
from medkco.captioning.concepts import ConceptCandidates
from medkco.captioning.image_groups import ImageGroups
from medkco.captioning.network import CaptionNetwork, pool_patch_features
from medkco.captioning.storage import save_captioner
from medkco.curriculum.plan import make_plan
from medkco.curriculum.sampler import CurriculumSampler
from medkco.data.batching.augmentation import augment_images
from medkco.data.batching.tokens import tokenize_texts
from medkco.data.samples.table import SampleTable
from medkco.knowledge.pack import AugmentationSettings
from medkco.runs.directory import RunDirectory
from medkco.settings.captioning import CaptionerSettings
from medkco.training.encoding import wrap_image_encoder
from medkco.training.runtime import Runtime
from medkco.training.task import Task, TrainingStage

_MAX_VALIDATION_REPORT_COUNT = 2000
# With fewer validation reports, a fraction of the training reports selects the concept threshold.
_MIN_VALIDATION_REPORT_COUNT, _HELD_OUT_INTERVAL = 50, 5
_CHUNK_SIZE = 4096
_NO_AUGMENTATION = AugmentationSettings(affine_probability=0, colour_probability=0)


class CaptionTask(Task):
    """Minimizes the cross-entropy per token of the reference captions.

    Args:
        captioner: The initial captioner, with its caches enabled.
        samples: The samples of all splits.
        patient_indices: The patient of each training row.
        candidates: The candidates for the captioner's concepts, or None if it has no concepts.
        augmentation: The augmentation of the images, unless the image encoder is frozen.
        settings: The run's settings.
        run: The directory for the captioner.
        runtime: The device and the process group.
    """

    network: CaptionNetwork

    def __init__(
        self,
        captioner: Captioner,
        samples: SampleTable,
        patient_indices: ArrayLike,
        candidates: ConceptCandidates | None,
        augmentation: AugmentationSettings,
        settings: CaptionerSettings,
        run: RunDirectory,
        runtime: Runtime,
    ) -> None:
        super().__init__()
        self.network = captioner.network
        self._captioner = captioner
        self._settings = settings
        self._run = run
        self._runtime = runtime
        self._training_samples = samples.select_splits("train")
        self._groups = ImageGroups.from_rows(
            self._training_samples.rows, captioner.max_study_images
        )
        first_indices = self._groups.first_row_indices
        captions = self._training_samples.rows["caption"].take(first_indices)
        self._patient_indices = np.asarray(patient_indices)[first_indices]
        self._sampling_weights = compute_caption_weights(captions, self._patient_indices)
        self._validation_samples = samples.select_splits("val")
        groups = ImageGroups.from_rows(self._validation_samples.rows, captioner.max_study_images)
        group_indices = pd.Series(np.arange(len(groups))).sample(
            min(len(groups), _MAX_VALIDATION_REPORT_COUNT), random_state=0
        )
        self._validation_groups = groups.select_groups(group_indices.to_numpy())
        self._validation_captions = (
            self._validation_samples.rows["caption"]
            .take(self._validation_groups.first_row_indices)
            .tolist()
        )
        if candidates and self.network.concepts:
            # The training reports, followed by the validation reports.
            self._candidate_targets = candidates.build_targets(
                [*captions, *self._validation_captions]
            )
        self.step_count = settings.steps or max(
            settings.min_steps,
            math.ceil(settings.epochs * len(self._groups) / settings.optimizer.batch_size),
        )
        self._is_frozen = settings.optimizer.freeze_image == "all"
        # A frozen encoder gets no augmentation, whether or not its features fit in memory.
        self._augmentation = _NO_AUGMENTATION if self._is_frozen else augmentation
        self._patch_features: Tensor | None = None
        self._encode_images = wrap_image_encoder(
            self.network.compute_patch_features, settings.runtime
        )

    def prepare_training(self) -> None:
        """Run a frozen image encoder once, and fit what depends only on its features."""
        if not self._is_frozen:
            return
        images = self._training_samples.images
        features = self._patch_features = precompute_patch_features(
            self._captioner, [images[index] for index in self._groups.row_indices]
        )
        if features is not None and self.network.embedding_projection:
            self.network.embedding_projection.fit_standardization(features.split(_CHUNK_SIZE))
        if concepts := self.network.concepts:
            concepts.select_concepts(
                self._compute_training_embeddings(), self._candidate_targets[: len(self._groups)]
            )

    def forward(
        self, batch: CaptionBatch, schedule: Mapping[str, float]
    ) -> dict[str, Tensor | float]:
        """Compute the loss per token. See `Task.forward`."""
        features, image_counts = batch.images, batch.image_counts
        if isinstance(features, ImageBatch):
            features = self._encode_images(augment_images(*features))
        # Gradients are averaged over the processes, so each divides by the mean token count.
        token_count = self.network.count_targets(batch.global_lengths).mean() * len(image_counts)
        loss = self.network(features, batch.captions, image_counts, batch.concept_mask)
        return {"loss": loss / token_count}

    def get_module_learning_rates(self) -> dict[nn.Module, float]:
        """Return the learning rate of the image encoder."""
        return {self.network.image.encoder: self._settings.optimizer.resolved_image_learning_rate}

    def iterate_stages(self) -> Iterator[TrainingStage]:
        """Yield the only stage."""
        samples = self._training_samples
        sampler = CurriculumSampler(
            make_plan(np.ones(len(self._groups), int), self.step_count),
            self._settings.optimizer.batch_size,
            seed=self._settings.seed,
            rank=self._runtime.rank,
            world_size=self._runtime.world_size,
            weights=self._sampling_weights,
        )
        image_source = (
            self._captioner.cache if self._patch_features is None else self._patch_features
        )
        assert image_source is not None
        batches = CaptionBatchDataset(
            samples.rows[["image", "frame", "caption"]],
            self._groups,
            sampler,
            self._captioner.tokenizer,
            self._augmentation,
            image_source,
            self._get_concept_mask(slice(len(self._groups))),
        )
        yield TrainingStage("reports", self.step_count, batches)

    def run_validation(self, step: int) -> dict[str, float]:
        """Return the `loss` per token on a fixed subset of the validation rows, if any."""
        if not len(self._validation_groups):
            return {}
        shard_sums = self._runtime.map_shards(
            len(self._validation_groups), self._sum_validation_loss
        )
        total_loss, token_count = np.sum(shard_sums, axis=0)
        return {"loss": float(total_loss / token_count)}

    def save_model(self) -> None:
        """Write the captioner directory, and the embeddings that the baselines need."""
        self.network.eval()
        run, runtime, captioner = self._run, self._runtime, self._captioner
        embeddings, row_indices = (
            self._compute_training_embeddings(),
            self._groups.first_row_indices,
        )
        runtime.run_on_main_process(lambda: self._fit_concept_classifier(embeddings))
        runtime.run_on_main_process(lambda: write_training_embeddings(run, embeddings, row_indices))
        runtime.run_on_main_process(lambda: save_captioner(captioner, run.captioner_directory))

    def _compute_training_embeddings(self) -> Tensor:
        images, groups = self._training_samples.images, self._groups
        if self._patch_features is not None:
            return pool_patch_features(self._patch_features, groups.image_counts.tolist())

        def embed_shard(shard: slice) -> Tensor:
            return self._captioner.compute_mean_embeddings(images, groups.select_groups(shard))

        return torch.cat(self._runtime.map_shards(len(groups), embed_shard))

    def _get_concept_mask(self, report_slice: slice) -> Tensor | None:
        """Return the concepts of a slice of the training reports and the validation reports."""
        concepts = self.network.concepts
        return concepts.select_targets(self._candidate_targets[report_slice]) if concepts else None

    def _fit_concept_classifier(self, embeddings: Tensor) -> None:
        """Fit the classifier of the concepts, if there are any, to the training `embeddings`."""
        if not (concepts := self.network.concepts):
            return
        if len(self._validation_groups) >= _MIN_VALIDATION_REPORT_COUNT:
            validation_embeddings = self._captioner.compute_mean_embeddings(
                self._validation_samples.images, self._validation_groups
            )
            embeddings = torch.cat([embeddings, validation_embeddings])
            is_held_out = np.arange(len(embeddings)) >= len(self._groups)
        else:
            unique_indices, fold_ids = np.unique(self._patient_indices, return_inverse=True)
            if len(unique_indices) < _HELD_OUT_INTERVAL:
                fold_ids = np.arange(len(embeddings))
            is_held_out = fold_ids % _HELD_OUT_INTERVAL == 0
        targets = concepts.select_targets(self._candidate_targets[: len(embeddings)])
        concepts.fit_classifier(embeddings, targets, is_held_out)

    @torch.no_grad()
    def _sum_validation_loss(self, shard: slice) -> tuple[float, int]:
        """Return the summed loss and the token count of a shard of the validation reports."""
        images, groups = self._validation_samples.images, self._validation_groups
        device, offset, start = self._runtime.device, len(self._groups), shard.start
        total_loss, token_count = 0.0, 0
        batches = self._captioner.iterate_group_features(images, groups.select_groups(shard))
        for features, counts in batches:
            stop = start + len(counts)
            captions = self._validation_captions[start:stop]
            tokens = tokenize_texts(self._captioner.tokenizer, captions).to(device)
            concept_mask = self._get_concept_mask(slice(offset + start, offset + stop))
            if concept_mask is not None:
                concept_mask = concept_mask.to(device)
            total_loss += self.network(features, tokens, counts, concept_mask).item()
            token_count += self.network.count_targets(tokens.lengths).sum()
            start = stop
        return total_loss, token_count
