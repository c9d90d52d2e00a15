"""`medkco fit`: a calibrated classifier for fixed classes, which starts from their prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medkco.data.samples.columns import select_patient_overrides
from medkco.data.samples.manifest import ManifestSource
from medkco.errors import check_is_list
from medkco.evaluation.selection import select_required_split
from medkco.files import StrPath, check_output_path, write_atomically
from medkco.knowledge.pack import Pack
from medkco.models.model import Model
from medkco.models.storage import save_model
from medkco.reporting.model_card import render_model_card
from medkco.runs.directory import RunDirectory
from medkco.training.classification.fitting import FitOptions, fit_classifier
from medkco.training.classification.prior import build_prior
from medkco.training.classification.samples import define_classes, select_samples, split_samples
from medkco.workflows.evaluate import find_run
from medkco.workflows.inputs import ensure_model, read_evaluation_rows


@dataclass(frozen=True)
class FitResult:
    """A saved classifier.

    Attributes:
        classifier: The classifier directory.
        kind: "single-label", "multi-label" or "ordinal".
        classes: The class names. Grades are in ascending order.
        negative_class: The class without a finding, if a single-label task has one.
        thresholds: The minimum probability of a positive prediction, by class. For a grade, it
            applies to the probability of that grade or a higher one.
        prompts: The prompts that the classifier started from, by label.
        training_images: The number of training images.
        validation_images: The number of images that it was calibrated on, or 0.
        is_cross_validated: Whether those are training images, each held out with its patient.
        finetuned_epochs: The number of epochs for which the saved image tower was trained.
        validation: The metrics on the validation images, which are not test results.
    """

    classifier: str
    kind: str
    classes: list[str]
    negative_class: str | None
    thresholds: dict[str, float]
    prompts: dict[str, list[str]]
    training_images: int
    validation_images: int
    is_cross_validated: bool
    finetuned_epochs: int
    validation: dict[str, float]


def fit(
    model: Model | StrPath,
    manifest: ManifestSource | Sequence[ManifestSource],
    *,
    out: StrPath,
    labels: Sequence[str] = (),
    target: str | None = None,
    ordinal: bool = False,
    sensitivity: float | None = None,
    negative_class: str | None = None,
    finetune: bool = False,
    epochs: int = 10,
    learning_rate: float = 1e-5,
    modality: StrPath | Pack | None = None,
    drop_unreadable: bool = False,
    drop_leaks: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> FitResult:
    """Fit a classifier on the `train` rows, calibrate it on the `val` rows, and save it.

    Without `val` rows, it is calibrated by cross-validation over the training patients.

    Args:
        model: A loaded model, a run directory, a model directory or a Hugging Face id.
        manifest: Table files, DataFrames or directories of classes.
        out: The classifier directory, which must be new or empty.
        labels: The classes. By default, every label or `target` value of the training rows.
        target: The column with the classes, if not the label columns.
        ordinal: Treat the classes as grades: numbers, or `labels` in ascending order.
        sensitivity: The sensitivity to select each threshold for, such as 0.95. By default, the
            thresholds balance sensitivity and specificity.
        negative_class: The class of a single-label task that is predicted if no finding reaches
            its `sensitivity` threshold. By default, one with a name such as "normal" or "non-X".
        finetune: Also train the image tower.
        epochs: The number of epochs of `finetune`.
        learning_rate: The peak learning rate of `finetune`.
        modality: The knowledge pack that supplies the prompts of a model without one.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        drop_leaks: Exclude training rows whose image or patient is also in the `val` or `test`
            rows, instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        The path of the classifier, its thresholds and its validation metrics.

    Raises:
        InputError: If `out` is in use, or an argument, the data or the model is invalid.
    """
    negative_name = None if negative_class is None else str(negative_class)
    options = FitOptions(sensitivity, negative_name, finetune, epochs, learning_rate)
    check_is_list(labels, "labels")
    output_directory = Path(out).expanduser()
    check_output_path(output_directory)
    parent_run = find_run(model)
    rows = read_evaluation_rows(
        parent_run, manifest, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    training_rows = select_required_split(rows, "train")
    loaded_model = ensure_model(model, device, modality).with_caches()
    classes = define_classes(
        training_rows, loaded_model.pack, list(map(str, labels)), target, ordinal=ordinal
    )
    pretrained_on = parent_run.read_training_identities().identities
    samples = select_samples(
        rows,
        classes,
        pretrained_on,
        loaded_model.cache,
        drop_unreadable=drop_unreadable,
        drop_leaks=drop_leaks,
    )
    classifier = fit_classifier(
        loaded_model,
        classes,
        build_prior(loaded_model, classes, training_rows),
        split_samples(samples, classes, pretrained_on, finetune=finetune),
        options,
    )
    with write_atomically(output_directory) as temporary_directory:
        save_model(classifier, temporary_directory)
        model_card = render_model_card(classifier, "hub", None)
        (temporary_directory / "README.md").write_text(model_card, encoding="utf-8")
        # The validation rows are included, because the calibration and thresholds depend on them.
        RunDirectory(temporary_directory).write_training_identities(
            samples, parent_run, select_patient_overrides(columns)
        )
    config = classifier.config
    return FitResult(
        str(output_directory),
        config.kind,
        classifier.classes,
        config.negative_class,
        dict(zip(config.classes, config.thresholds, strict=True)),
        config.prompts,
        validation=config.summary.metrics,
        **config.summary.model_dump(exclude={"metrics"}),
    )
