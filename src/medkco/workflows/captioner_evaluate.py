"""`medkco captioner evaluate`: the metrics of a captioner and of its baselines."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from medkco.captioning.baselines import Baselines
from medkco.captioning.captioner import DEFAULT_BEAM_COUNT, Captioner
from medkco.captioning.evaluator import CaptionerEvaluation, CaptionEvaluator
from medkco.captioning.image_groups import ImageGroups, broadcast_study_captions
from medkco.captioning.storage import ensure_captioner
from medkco.captioning.text_metrics import tokenize_words
from medkco.data.samples.manifest import ManifestSource
from medkco.data.samples.rows import format_manifest_names
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.selection import SampleSelector, select_required_split
from medkco.files import StrPath
from medkco.knowledge.loading import get_current_pack, load_pack
from medkco.knowledge.pack import Pack
from medkco.runs.directory import RunDirectory
from medkco.workflows.inputs import read_evaluation_rows


def evaluate_captioner(
    captioner: Captioner | StrPath,
    manifest: ManifestSource | Sequence[ManifestSource],
    *,
    split: str = "test",
    per: str | None = None,
    modality: StrPath | Pack | None = None,
    beams: int = DEFAULT_BEAM_COUNT,
    drop_unreadable: bool = False,
    keep_leaks: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> CaptionerEvaluation:
    """Score generated reports against the reference captions, with 95% confidence intervals.

    Args:
        captioner: A run directory, a captioner directory or a loaded captioner. The baselines use
            the run's training rows or, without a run, the `train` rows of `manifest`.
        manifest: Table files or DataFrames with a `caption` column.
        split: The split to score: "test", "val", "train" or "all".
        per: "image" or "study". By default, "study" if the captioner was trained on studies.
        modality: The knowledge pack for `clinical_f1`. Defaults to that of the pretrained model.
        beams: The number of beams in the beam search.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        keep_leaks: Also score images and patients that the captioner or its model trained on.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The metrics of the captioner and of the baselines.

    Raises:
        InputError: If the captioner cannot be loaded, or no row can be scored.
    """
    model = ensure_captioner(captioner, device).with_caches()
    pack = load_pack(modality) if modality else model.pack and get_current_pack(model.pack)
    per_study = model.resolve_unit(per) == "study"
    assert model.source is not None
    run = RunDirectory.from_model(model.source)
    rows = read_evaluation_rows(
        run, manifest, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    if per_study:
        rows = broadcast_study_captions(rows)
    test_rows = select_required_split(rows, split)
    if _select_rows_with_words(test_rows).empty:
        raise InputError(f"{format_manifest_names(test_rows)}: no '{split}' row has a caption.")
    selector = SampleSelector(
        run.read_training_identities(), model.cache, drop_unreadable, keep_leaks, rows
    )
    samples, audit = selector.select_test_samples(test_rows, _select_rows_with_words)
    baselines = Baselines.from_run(run) or _build_baselines(model, rows, selector, samples)
    evaluator = CaptionEvaluator(
        samples=samples,
        audit=audit,
        beam_count=beams,
        baselines=baselines,
        pack=pack,
        per_study=per_study,
    )
    return evaluator.compute_metrics(model)


def _select_rows_with_words(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[np.array([bool(tokenize_words(caption)) for caption in rows["caption"]], bool)]


def _build_baselines(
    captioner: Captioner, rows: pd.DataFrame, selector: SampleSelector, test_samples: SampleTable
) -> Baselines | None:
    training_rows = _select_rows_with_words(rows[rows["split"] == "train"])
    training_selection = selector.select_disjoint_samples(training_rows, "train", [test_samples])
    if training_selection is None:
        return None
    samples = training_selection.samples
    groups = ImageGroups.from_rows(samples.rows, captioner.max_study_images)
    captions = samples.rows["caption"].take(groups.first_row_indices).tolist()
    return Baselines(captions, captioner.compute_mean_embeddings(samples.images, groups))
