"""`medkco train`: pretraining of an image-text model on manifests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from medkco.data.audit.training_samples import check_training_images
from medkco.data.samples.manifest import ManifestSource, read_manifest
from medkco.files import StrPath
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.pack import Pack
from medkco.models.devices import move_to_device
from medkco.models.digests import hash_local_encoders, hash_model
from medkco.models.model import Model
from medkco.runs.directory import RunDirectory
from medkco.runs.metrics import get_final_metrics, get_selected_step
from medkco.runs.migration import filter_validation_samples, identify_pack_source, load_run_pack
from medkco.settings.migration import get_original_defaults
from medkco.settings.overrides import merge_overrides
from medkco.settings.pretraining import Settings
from medkco.training.preflight import check_training_pass, check_training_texts
from medkco.training.pretraining.initialization import build_initial_model
from medkco.training.pretraining.task import PretrainingTask
from medkco.training.run import run_training
from medkco.training.runtime import Runtime, start_runtime
from medkco.workflows.configuration import resolve_training_settings, select_training_samples


@dataclass(frozen=True)
class TrainingResult:
    """A finished pretraining run.

    Attributes:
        run: The run directory.
        model: The model directory inside `run`, which can be distributed.
        steps: The number of steps that were trained.
        loss: The loss of the last step, or None if it is missing from the metrics log.
        validation: The validation metrics of the saved weights. Empty without validation rows.
        pairs_per_second: The throughput of this call, including cached features, validation,
            ranking and checkpoints. None if the run had already finished.
        preset: The name of the preset.
        selected_step: The step whose weights were saved.
    """

    run: str
    model: str
    steps: int
    loss: float | None
    validation: dict[str, float]
    pairs_per_second: float | None
    preset: str
    selected_step: int


def train(
    manifests: ManifestSource | Sequence[ManifestSource],
    modality: StrPath | Pack | None = None,
    *,
    out: StrPath,
    preset: str | None = None,
    framework: str | None = None,
    recipe: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    hold_out: Sequence[str] | None = None,
    drop_unreadable: bool | None = None,
    drop_leaks: bool | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> TrainingResult:
    """Pretrain an image-text model, or resume the run in `out`.

    Named arguments take precedence over `settings`, and `settings` over `config`.

    Args:
        manifests: Table files, DataFrames or directories with one subdirectory per class.
        modality: "cfp", "oct", "cxr", or a knowledge pack or its path. If None, only captions are
            used.
        out: The run directory.
        preset: The encoders and their settings: "cpu", "gpu", "base" or "small". By default,
            "cpu" or "gpu" by the device, or "base" with the recipe "paper".
        framework: "clip" or "filip".
        recipe: The curriculum and loss: "default", "paper", "baseline", "cl-log" or "cl-logit".
        steps: The number of training steps. By default, the preset determines it from the data.
        seed: The random seed.
        hold_out: Labels to exclude from training, including rows whose caption mentions them.
        drop_unreadable: Exclude rows whose image cannot be read, instead of raising an error.
        drop_leaks: Exclude training rows that leak into validation or test rows, instead of
            raising an error.
        config: A YAML file of settings.
        settings: Settings with dotted or nested keys.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The path of the model, and the final metrics.

    Raises:
        InputError: If the data or a setting is invalid, or `out` is neither empty nor a
            compatible run directory.
        TrainingStopped: After a signal, or if the loss is not finite.
    """
    run = RunDirectory(out)
    run.check_can_train("pretraining")
    pack, pack_source = load_run_pack(run, modality), identify_pack_source(modality)
    overrides = merge_overrides(
        config,
        settings,
        preset=preset,
        framework=framework,
        recipe=recipe,
        steps=steps,
        seed=seed,
        hold_out=hold_out,
        drop_unreadable=drop_unreadable,
        drop_leaks=drop_leaks,
    )
    if run.exists:
        metadata = run.read_metadata()
        # The default preset depends on the device, which may differ from that of the first call.
        stored_preset = {"preset": metadata["settings"]["preset"]}
        overrides = stored_preset | get_original_defaults(metadata) | overrides
    run_settings = resolve_training_settings(overrides, pack)
    data_settings, start_from = run_settings.data, run_settings.model.start_from
    rows = read_manifest(
        manifests, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    held_out_labels = HoldOut(pack, data_settings.hold_out)
    selected_samples = select_training_samples(rows, held_out_labels, data_settings)

    with start_runtime(run_settings.runtime) as runtime:
        input_digests = _hash_inputs(run_settings)
        model = _prepare_model(run_settings, held_out_labels.pack, runtime)
        if not run.exists:
            check_training_texts(model, selected_samples, run_settings.curriculum.ranker)
        if not run.is_finished:
            check_training_pass(model, run_settings, runtime)
        samples = runtime.run_local_main_first(
            lambda: check_training_images(
                selected_samples,
                model.cache,
                drop_unreadable=data_settings.drop_unreadable,
                drop_leaks=data_settings.drop_leaks,
            )
        )
        parent_run = RunDirectory.from_model(start_from) if start_from else None
        samples = filter_validation_samples(run, samples, parent_run)
        task = PretrainingTask(model, pack, samples, run_settings, run, runtime)
        throughput = run_training(
            task,
            run,
            runtime,
            definition={"settings": run_settings, "pack": pack, "input_digests": input_digests},
            samples=samples,
            parent=parent_run,
            optimizer_settings=run_settings.optimizer,
            seed=run_settings.seed,
            columns=columns,
            pack_source=pack_source,
        )
    records = run.read_metrics()
    return TrainingResult(
        str(run.path),
        str(run.model_directory),
        *get_final_metrics(records, task.step_count),
        throughput,
        run_settings.preset,
        get_selected_step(records, task.step_count),
    )


def _hash_inputs(settings: Settings) -> dict[str, str]:
    """Hash the models and local encoders that `settings` refers to, by setting name."""
    model_settings = settings.model
    model_names_by_key = {
        "model.start_from": model_settings.start_from,
        "curriculum.ranker": settings.curriculum.ranker,
    }
    digests = {
        key: hash_model(model_name) for key, model_name in model_names_by_key.items() if model_name
    }
    if model_settings.start_from:
        return digests
    return digests | hash_local_encoders(
        {
            "model.image_encoder": model_settings.image_encoder,
            "model.text_encoder": model_settings.text_encoder,
        }
    )


def _prepare_model(settings: Settings, pack: Pack, runtime: Runtime) -> Model:
    """Build the initial model. Invalid settings fail here, before the run directory is created."""
    runtime.check_batch_size(settings.optimizer.batch_size)
    model = build_initial_model(settings, pack)
    move_to_device(model.network, runtime.device)
    model = replace(model, image_precision=runtime.precision).with_caches()
    return model.with_image_cache() if settings.data.augment else model
