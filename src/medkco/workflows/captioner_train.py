"""`medkco captioner train`: training of a captioner from a pretrained model and manifests."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenizers import Tokenizer

from medkco.captioning.concepts import ConceptCandidates
from medkco.captioning.image_groups import (
    ImageGroups,
    broadcast_study_captions,
    has_multi_image_studies,
)
from medkco.captioning.initialization import build_initial_captioner, get_image_input
from medkco.captioning.task import CaptionTask
from medkco.captioning.vocabulary import load_public_words, set_max_tokens, train_tokenizer
from medkco.data.audit.training_samples import (
    check_training_images,
    prepare_study_column,
    select_captioned_samples,
)
from medkco.data.images.cache import ImageCache
from medkco.data.samples.manifest import ManifestSource, read_manifest
from medkco.data.samples.rows import select_split
from medkco.files import StrPath, hash_files
from medkco.knowledge.pack import Pack
from medkco.models.digests import hash_local_encoders, hash_model
from medkco.models.model import Model
from medkco.models.storage import (
    CONFIG_FILE,
    PACK_FILE,
    WEIGHTS_FILE,
    is_published_model,
    load,
    read_model_config,
    resolve_model_directory,
    save_model,
)
from medkco.runs.definition import RunDefinition
from medkco.runs.directory import RunDirectory
from medkco.runs.metrics import get_final_metrics
from medkco.runs.migration import filter_validation_samples, group_captioner_patients
from medkco.settings.captioning import CaptionerSettings
from medkco.settings.migration import get_original_captioner_defaults
from medkco.settings.overrides import merge_overrides
from medkco.training.run import run_training
from medkco.training.runtime import start_runtime


@dataclass(frozen=True)
class CaptionerResult:
    """A finished captioner run.

    Attributes:
        run: The run directory.
        captioner: The captioner directory inside `run`, which can be distributed.
        steps: The total number of steps.
        loss: The loss of the last step, or None if it is missing from the metrics log.
        validation: The last validation `loss`. Empty without validation rows.
    """

    run: str
    captioner: str
    steps: int
    loss: float | None
    validation: dict[str, float]


def train_captioner(
    model: Model | StrPath,
    manifests: ManifestSource | Sequence[ManifestSource],
    *,
    out: StrPath,
    modality: StrPath | Pack | None = None,
    frozen: bool | None = None,
    image_encoder: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> CaptionerResult:
    """Train a report decoder on the image tower of a model, or resume the run in `out`.

    Args:
        model: A run directory, a model directory, a Hugging Face id or a loaded model.
        manifests: Table files or DataFrames with a `caption` column.
        out: The run directory.
        modality: The knowledge pack, if `model` has none. It gives the vocabulary, the findings
            and the augmentation.
        frozen: Do not train the image encoder. By default, True if that of `model` was frozen.
        image_encoder: A timm encoder that replaces the image tower of `model`, which then provides
            only the image size, the pack and the default of `frozen`.
        steps: The number of training steps. By default, `epochs` and `min_steps` determine it.
        seed: The random seed.
        config: A YAML file of settings.
        settings: Settings with dotted or nested keys, which take precedence over `config`.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The path of the captioner, and the final losses.

    Raises:
        InputError: If the data or a setting is invalid, or `out` is neither empty nor a
            compatible run directory.
        TrainingStopped: After a signal, or if the loss is not finite.
    """
    run = RunDirectory(out)
    run.check_can_train("captioner")
    overrides = merge_overrides(
        config, settings, image_encoder=image_encoder, steps=steps, seed=seed
    )
    with ExitStack() as exit_stack:
        model_directory, model_run = exit_stack.enter_context(_open_model_directory(model))
        run_settings = _resolve_settings(overrides, frozen, model_directory, run)
        rows = read_manifest(
            manifests, columns=columns, image_root=image_root, where=where, encoding=encoding
        )
        max_study_images = run_settings.max_study_images
        rows = prepare_study_column(rows, use_studies=max_study_images > 1)
        if max_study_images > 1 and has_multi_image_studies(select_split(rows, "train")):
            rows = broadcast_study_captions(rows)
        else:
            max_study_images = 1
        captioned_samples = select_captioned_samples(rows)

        runtime = exit_stack.enter_context(start_runtime(run_settings.runtime))
        runtime.check_batch_size(run_settings.optimizer.batch_size)
        pretrained_model = load(model_directory, "cpu", modality=modality)
        image_cache = None
        if run_settings.image_features == "patches":
            image_cache = ImageCache(get_image_input(pretrained_model, run_settings))
        samples = runtime.run_local_main_first(
            lambda: check_training_images(captioned_samples, image_cache, **vars(run_settings.data))
        )
        parent_run = None if run_settings.image_encoder else model_run
        samples = filter_validation_samples(run, samples, parent_run)
        training_samples = samples.select_splits("train")
        captions = training_samples.rows["caption"]
        patient_indices = group_captioner_patients(run, training_samples)
        uses_public_vocabulary = run_settings.vocabulary == "public"
        allowed_words = load_public_words(pretrained_model.pack) if uses_public_vocabulary else None
        tokenizer = train_tokenizer(captions, patient_indices, allowed_words)
        set_max_tokens(tokenizer, captions, run_settings.decoder.max_tokens)
        candidates = None
        if run_settings.max_concepts:
            groups = ImageGroups.from_rows(training_samples.rows, max_study_images)
            candidates = ConceptCandidates.from_reports(
                captions.take(groups.first_row_indices).tolist(), pretrained_model.pack
            )
        concept_count = min(run_settings.max_concepts, len(candidates.names)) if candidates else 0
        captioner = build_initial_captioner(
            pretrained_model, tokenizer, run_settings, max_study_images, concept_count, runtime
        )
        augmentation = pretrained_model.pack.augmentation
        del pretrained_model  # Free the memory of the unused text tower.

        task = CaptionTask(
            captioner,
            samples,
            patient_indices,
            candidates,
            augmentation,
            run_settings,
            run,
            runtime,
        )
        run_training(
            task,
            run,
            runtime,
            definition=_build_definition(run_settings, model_directory, tokenizer),
            samples=samples,
            parent=parent_run,
            optimizer_settings=run_settings.optimizer,
            seed=run_settings.seed,
            columns=columns,
        )
    final_metrics = get_final_metrics(run.read_metrics(), task.step_count)
    return CaptionerResult(str(run.path), str(run.captioner_directory), *final_metrics)


def _resolve_settings(
    overrides: dict[str, Any], frozen: bool | None, model_directory: Path, run: RunDirectory
) -> CaptionerSettings:
    """Apply `overrides` and `frozen` to the defaults for the model, or to those of `run`."""
    defaults: dict[str, Any] = {}
    if frozen:
        overrides = overrides | {"optimizer.freeze_image": "all"}
    elif frozen is None and read_model_config(model_directory).image.frozen_layers == "all":
        defaults["optimizer.freeze_image"] = "all"
    if run.exists:
        defaults |= get_original_captioner_defaults(run.read_metadata())
    return CaptionerSettings.from_overrides(defaults | overrides)


@contextmanager
def _open_model_directory(model: Model | StrPath) -> Iterator[tuple[Path, RunDirectory]]:
    """Yield the directory and the run of `model`. A loaded model is saved as a copy."""
    if not isinstance(model, Model):
        yield resolve_model_directory(model), RunDirectory.from_model(model)
        return
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "model")
        save_model(model, directory)
        yield directory, RunDirectory.from_model(model.source or directory)


def _build_definition(
    settings: CaptionerSettings, model_directory: Path, tokenizer: Tokenizer
) -> RunDefinition:
    """Identify the inputs by content hash, so that `model_directory` can be moved."""
    if is_published_model(model_directory):
        model_digest = hash_model(model_directory)
    else:
        with (model_directory / WEIGHTS_FILE).open("rb") as file:
            model_digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    vocabulary_hash = hashlib.sha256(tokenizer.to_str().encode())
    return {
        "settings": settings,
        "model": model_digest,
        "vocabulary": vocabulary_hash.hexdigest()[:16],
        "input_digests": {
            "model": hash_files([model_directory / CONFIG_FILE, model_directory / PACK_FILE]),
            **hash_local_encoders({"image_encoder": settings.image_encoder}),
        },
    }
