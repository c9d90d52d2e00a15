"""`medkco predict`: probabilities and heat maps, for free-text labels or from a classifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.images.inputs import NO_FRAME, ImageRef, get_image_refs
from medkco.data.samples.image_sources import ImageSources, resolve_single_image
from medkco.data.samples.manifest import ManifestOptions
from medkco.data.samples.studies import group_studies, parse_unit, pool_studies
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError, check_is_list
from medkco.evaluation.classes import print_unknown_labels
from medkco.evaluation.zero_shot import compute_decisions
from medkco.files import StrPath, check_output_path, write_atomically
from medkco.knowledge.pack import Pack
from medkco.models.classifier import ZeroShotClassifier
from medkco.models.fitted_classifier import Classifier
from medkco.models.heat_map import HeatMaps, compute_heat_maps
from medkco.models.model import Model
from medkco.progress import track_progress
from medkco.reporting.contact_sheet import read_thumbnail, write_contact_sheet
from medkco.reporting.overlay import overlay_heat_maps
from medkco.workflows.inputs import ensure_model, read_image_sources, select_readable_rows


@dataclass(frozen=True, eq=False)
class Predictor:
    """A zero-shot or fitted classifier, with the labels to report.

    Attributes:
        classifier: Computes the probabilities of its classes.
        labels: The names of the reported classes.
        class_indices: Their indices among the classes of `classifier`.
        compute_decisions: Maps the probabilities of all classes to the mask of the predicted ones.
    """

    classifier: ZeroShotClassifier | Classifier
    labels: list[str]
    class_indices: list[int]
    compute_decisions: Callable[[NDArray[np.float64]], NDArray[np.bool_]]


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """The result of `run_prediction`.

    Attributes:
        probabilities: The result of `predict`.
        identifiers: The columns that identify each of its rows in an output file.
        findings: The predicted labels of each row.
    """

    probabilities: pd.DataFrame
    identifiers: pd.DataFrame
    findings: list[list[str]]


def predict(
    model: Model | StrPath,
    images: ImageSources,
    labels: Sequence[str] = (),
    *,
    softmax: bool = False,
    per: str = "image",
    out: StrPath | None = None,
    heat_maps: StrPath | None = None,
    modality: StrPath | Pack | None = None,
    split: str = "all",
    drop_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> pd.DataFrame:
    """Compute the probability of each label for each image, zero-shot or with a classifier.

    Args:
        model: A loaded model or classifier, its directory, a run directory or a Hugging Face id.
        images: Image files, directories, manifests, DataFrames, PIL images, arrays or tensors.
        labels: The labels, which need not be in the model's pack. For a classifier, the classes to
            report; by default, all.
        softmax: Treat the labels as mutually exclusive classes, whose probabilities sum to 1. By
            default, each probability is independent of the other labels. A classifier has its own
            kind of task.
        per: "image", or "study" for the mean over the images of each imaging study.
        out: A new table file for the probabilities.
        heat_maps: A new directory for one contact sheet of heat maps per image.
        modality: The knowledge pack that supplies the prompts of a model without one.
        split: The split to select from manifests: "train", "val", "test" or "all".
        drop_unreadable: Exclude unreadable images instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a manifest row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        The probabilities, with one column per label. The index has each image's path, and also its
        frame if any file has several. Per study, it has the study id, and also the patient if
        study ids repeat. `attrs["prompts"]` has the prompts that were used, by label.

    Raises:
        InputError: If a label or an output path is invalid, or an image cannot be read.
    """
    return run_prediction(
        build_predictor(model, labels, softmax=softmax, modality=modality, device=device),
        images,
        per=per,
        out=out,
        heat_maps=heat_maps,
        split=split,
        drop_unreadable=drop_unreadable,
        columns=columns,
        image_root=image_root,
        where=where,
        encoding=encoding,
    ).probabilities


def heat_maps(
    model: Model | StrPath,
    image: ImageSources,
    labels: Sequence[str] = (),
    *,
    softmax: bool = False,
    modality: StrPath | Pack | None = None,
    device: str = "auto",
) -> HeatMaps:
    """Compute one occlusion heat map per label.

    Args:
        model: A loaded model or classifier, its directory, a run directory or a Hugging Face id.
        image: One image file, PIL image, array or tensor.
        labels: As in `predict`, whose probabilities the maps explain.
        softmax: As in `predict`.
        modality: The knowledge pack that supplies the prompts of a model without one.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        A non-negative float32 array in log-odds, shape (labels, image height, image width).

    Raises:
        InputError: If a label is invalid or the image cannot be read.
    """
    image_ref = resolve_single_image(image)
    predictor = build_predictor(model, labels, softmax=softmax, modality=modality, device=device)
    return compute_heat_maps(predictor.classifier, image_ref, class_indices=predictor.class_indices)


def build_predictor(
    model: Model | StrPath,
    labels: Sequence[str],
    *,
    softmax: bool,
    modality: StrPath | Pack | None,
    device: str,
) -> Predictor:
    """Load `model` and resolve `labels`. The arguments and errors are those of `predict`."""
    check_is_list(labels, "labels")
    labels = list(map(str, labels))
    model = ensure_model(model, device, modality)
    if isinstance(model, Classifier):
        if softmax and not model.single_label:
            raise InputError("--softmax does not apply to a multi-label classifier.")
        class_indices = list(dict.fromkeys(model.find_class_indices(labels)))
        labels = [model.classes[index] for index in class_indices]
        return Predictor(model, labels, class_indices, model.compute_decisions)
    if not labels:
        raise InputError(
            "No label was given. Pass one or more with --label, or use a classifier from "
            "`medkco fit`."
        )
    classifier = ZeroShotClassifier(model, labels, softmax=softmax)
    print_unknown_labels(model.pack, labels)
    decision_rule = partial(compute_decisions, single_label=softmax)
    return Predictor(classifier, labels, list(range(len(labels))), decision_rule)


def run_prediction(
    predictor: Predictor,
    images: ImageSources,
    *,
    per: str,
    out: StrPath | None,
    heat_maps: StrPath | None,
    split: str,
    drop_unreadable: bool,
    **manifest_options: Unpack[ManifestOptions],
) -> PredictionTable:
    """Classify `images` and write the output files. The other arguments are those of `predict`."""
    is_per_study = parse_unit(per) == "study"
    table_path, heat_map_directory = (
        Path(path).expanduser() if path else None for path in (out, heat_maps)
    )
    if table_path:
        check_table_path(table_path)
    if heat_map_directory:
        check_output_path(heat_map_directory)
    rows = read_image_sources(images, split, **manifest_options)
    rows = select_readable_rows(rows, drop_unreadable)
    image_refs = get_image_refs(rows)
    probabilities = predictor.classifier.compute_probabilities(image_refs)
    # Write the directory first, because `table_path` may be inside it.
    if heat_map_directory:
        _write_heat_maps(predictor, image_refs, probabilities, heat_map_directory)

    if is_per_study:
        study_indices = group_studies(rows)
        probabilities = pool_studies(probabilities, study_indices)
        identifiers = _identify_studies(rows, study_indices)
    else:
        identifiers = rows[["image", "frame"] if (rows["frame"] != NO_FRAME).any() else ["image"]]
    decisions = predictor.compute_decisions(probabilities)[:, predictor.class_indices]
    labels = np.array(predictor.labels, object)
    table = pd.DataFrame(
        probabilities[:, predictor.class_indices],
        identifiers.set_index(list(identifiers)).index,
        predictor.labels,
    )
    table.attrs["prompts"] = predictor.classifier.prompts
    result = PredictionTable(table, identifiers, [labels[mask].tolist() for mask in decisions])
    if table_path:
        _write_predictions(result, isinstance(predictor.classifier, Classifier), table_path)
    return result


def _identify_studies(rows: pd.DataFrame, study_indices: NDArray[np.intp]) -> pd.DataFrame:
    """Return one row per study, with the fewest columns that distinguish the studies."""
    studies = rows.take(np.unique(study_indices, return_index=True)[1]).reset_index(drop=True)
    study_ids = studies.get("study", studies["image"])
    studies["study"] = study_ids.where(study_ids != "", studies["image"])
    headers = ["study"]
    for header in ("patient", "source", "image"):
        if header in studies and studies.duplicated(headers).any():
            headers.append(header)
    return studies[headers]


def _write_predictions(result: PredictionTable, has_thresholds: bool, path: Path) -> None:
    table = result.probabilities.reset_index(drop=True)
    leading_columns = dict(result.identifiers.reset_index(drop=True).items())
    if has_thresholds:
        leading_columns["prediction"] = pd.Series(map(";".join, result.findings), dtype="str")
    for column_index, (header, values) in enumerate(leading_columns.items()):
        # A label may have the name of one of these columns.
        while header in table:
            header = "path" if header == "image" else f"_{header}"
        table.insert(column_index, header, values)
    write_table(table, path)


def _write_heat_maps(
    predictor: Predictor,
    images: Sequence[ImageRef],
    probabilities: NDArray[np.float64],
    output_directory: Path,
) -> None:
    digit_count = len(str(len(images)))
    with write_atomically(output_directory, private=True) as temporary_directory:
        for row_index, image in enumerate(track_progress(images, "Drawing heat maps")):
            preview = read_thumbnail(image)
            maps = compute_heat_maps(
                predictor.classifier, image, preview.size, predictor.class_indices
            )
            values = probabilities[row_index, predictor.class_indices]
            captions = [
                [f"{value:.3f}  {label}"]
                for label, value in zip(predictor.labels, values, strict=True)
            ]
            tiles = zip(overlay_heat_maps(preview, maps), captions, strict=True)
            title = [Path(image.path).name, *([f"frame {image.frame}"] * (image.frame != NO_FRAME))]
            # The row number keeps equal file names from different directories apart.
            stem = "image" if image.data else Path(image.path).stem
            sheet_path = temporary_directory / f"{row_index + 1:0{digit_count}}-{stem}.png"
            write_contact_sheet([(preview, title), *tiles], sheet_path)
