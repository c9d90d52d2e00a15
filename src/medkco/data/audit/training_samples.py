"""Selection of the samples that a run trains and validates on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medkco.data.audit.filtering import find_unreadable_images
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import SOURCE_HINT, describe_leaks, find_leaks
from medkco.data.images.cache import ImageCache
from medkco.data.samples.labels import LABEL_COLUMNS, count_labels, rename_labels, split_labels
from medkco.data.samples.rows import format_manifest_names, has_no_text, is_in_split
from medkco.data.samples.studies import group_studies
from medkco.data.samples.table import SampleTable
from medkco.data.tables.cells import map_unique_values
from medkco.errors import InputError, format_bullet_list
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.labeling.sentences import split_sentences, tokenize_sentence
from medkco.knowledge.labeling.terms import TermFinder
from medkco.knowledge.matching import resolve_labels
from medkco.knowledge.pack import Pack
from medkco.progress import print_notice

# A study that exceeds both limits leaves too few negatives to train with.
_MAX_STUDY_FILE_COUNT, _MAX_STUDY_FILE_FRACTION = 20, 1 / 3
_SENTENCE_CACHE_SIZE = 2**15


def prepare_study_column(rows: pd.DataFrame, use_studies: bool) -> pd.DataFrame:
    """Return manifest `rows` without `study` unless `use_studies`.

    Leak checks, patient groups and negative masks all ignore studies if the column is absent.

    Raises:
        InputError: If a large study without a patient id has more than a third of the image files.
    """
    if not use_studies or "study" not in rows:
        return rows.drop(columns="study", errors="ignore")
    files = rows.drop_duplicates("image")
    study_indices = group_studies(files)
    file_counts = np.bincount(study_indices)
    if "patient" in files:  # The study of one patient is no cohort, however many slices it has.
        file_counts[study_indices[files["patient"] != ""]] = 0
    if file_counts.max() > max(_MAX_STUDY_FILE_COUNT, _MAX_STUDY_FILE_FRACTION * len(files)):
        study_id = files["study"][study_indices == file_counts.argmax()].iloc[0]
        raise InputError(
            f"The study '{study_id}' has {file_counts.max():,} of the {len(files):,} image files, "
            "and the images of a study are never negatives for each other. If `study` names a "
            "cohort and not an examination, ignore it with --column study=."
        )
    return rows


def build_held_out_term_finder(hold_out: HoldOut, names: Sequence[str]) -> TermFinder:
    """Return a finder of the terms of the held-out labels, or of `names` if the pack has none."""
    terms = [
        term
        for name, label in hold_out.pack.labels.items()
        if hold_out.covers_label(name)
        for term in (name, *label.spellings, *label.mentions)
    ]
    return TermFinder(terms or names)


def select_pretraining_samples(
    rows: pd.DataFrame, hold_out: HoldOut, term_finder: TermFinder | None = None
) -> SampleTable:
    """Rename labels to the pack's names, and exclude held-out rows and rows without text.

    No image is opened. Test rows stay in the table for `check_training_images`.

    Args:
        rows: Manifest rows of all splits.
        hold_out: The pack, with the labels to exclude from training.
        term_finder: If given, a caption in which it finds a term is also held out.

    Returns:
        The samples of all splits.

    Raises:
        InputError: If a training label is not in the pack, or no training row remains.
    """
    training_rows = rows[is_in_split(rows, "train")]
    if training_rows.empty:
        raise InputError(f"{format_manifest_names(rows)}: no row has the split 'train'.")
    aliases = list(count_labels(rows, LABEL_COLUMNS))
    label_names = _map_label_names(aliases, training_rows, hold_out.pack)
    held_out_aliases = {
        alias
        for alias in aliases
        if hold_out.covers_label(label_names.get(alias, alias)) or hold_out.is_mentioned_in(alias)
    }
    is_held_out = _find_held_out_rows(rows, held_out_aliases, hold_out, term_finder)
    samples = exclude_from_training(SampleTable.from_rows(rows), is_held_out, "a held-out label")

    kept_names = {alias: label_names[alias] for alias in label_names.keys() - held_out_aliases}
    samples = replace(samples, all_rows=rename_labels(samples.all_rows, kept_names))
    return exclude_from_training(samples, has_no_text(samples.rows), "no label and no caption")


def select_captioned_samples(rows: pd.DataFrame) -> SampleTable:
    """Return `rows` without their labels, and with the rows that have no caption excluded.

    Raises:
        InputError: If no training row has a caption.
    """
    has_caption = rows["caption"] != ""
    if not has_caption[is_in_split(rows, "train")].any():
        raise InputError(
            f"{format_manifest_names(rows)}: no training row has a caption. "
            "Name the column that holds the reports with --column caption=HEADER."
        )
    samples = SampleTable.from_rows(rows.assign(**dict.fromkeys(LABEL_COLUMNS, "")))
    return exclude_from_training(samples, ~has_caption, "no caption")


def check_training_images(
    samples: SampleTable, cache: ImageCache | None, *, drop_unreadable: bool, drop_leaks: bool
) -> SampleTable:
    """Read every image, and reject or exclude unreadable images and leaking training rows.

    Args:
        samples: The samples of all splits.
        cache: A cache to fill with the decoded pixels, or None.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        drop_leaks: Exclude training rows that leak instead of raising an error.

    Returns:
        The samples, with a scan.

    Raises:
        InputError: For unreadable images or leaks that are not to be dropped, or if no training
            row remains.
    """
    samples = samples.with_scan(cache)
    is_unreadable = find_unreadable_images(samples, drop_unreadable)
    samples = exclude_from_training(samples, is_unreadable, "an unreadable image")

    # An excluded row still identifies a held-out patient, or links a training row to one.
    all_samples = samples.restore_excluded_rows()
    is_training = is_in_split(all_samples.rows, "train")
    training_samples, evaluation_samples = (
        all_samples.select_rows(is_training),
        all_samples.select_rows(~is_training),
    )
    leaks = find_leaks(training_samples, Identities.from_samples(evaluation_samples))
    leaks = leaks[samples.is_included[is_training][leaks["query"]]]
    if len(leaks) and not drop_leaks:
        raise InputError(
            f"{len(leaks):,} training rows leak into the validation or test rows:\n"
            f"{format_bullet_list(describe_leaks(leaks, training_samples, evaluation_samples))}\n"
            f"Fix the split, or exclude these training rows with --drop-leaks. {SOURCE_HINT}"
        )
    is_leaked = np.isin(np.arange(len(all_samples)), np.flatnonzero(is_training)[leaks["query"]])
    return exclude_from_training(
        samples, is_leaked[samples.is_included], "a leak into validation or test rows"
    )


def exclude_pretrained_validation(
    samples: SampleTable, pretrained_on: Sequence[Identities]
) -> SampleTable:
    """Exclude the validation rows of scanned `samples` that leak into any of `pretrained_on`."""
    validation_indices = np.flatnonzero(is_in_split(samples.rows, "val"))
    validation, is_leaked = samples.select_rows(validation_indices), np.zeros(len(samples), bool)
    for identities in pretrained_on:
        is_leaked[validation_indices[find_leaks(validation, identities)["query"]]] = True
    return exclude_from_training(
        samples, is_leaked, "a validation row that the initial model trained on"
    )


def exclude_from_training(samples: SampleTable, mask: ArrayLike, reason: str) -> SampleTable:
    """Exclude the training and validation rows in the boolean `mask`, and print their count.

    Raises:
        InputError: If no training row remains. The message includes `reason`.
    """
    is_excluded = np.asarray(mask) & (samples.rows["split"] != "test").to_numpy()
    if not is_excluded.any():
        return samples
    print_notice(f"Excluded {is_excluded.sum():,} rows: {reason}.")
    samples = samples.exclude_rows(is_excluded, reason)
    if not is_in_split(samples.rows, "train").any():
        raise InputError(f"No training rows remain after excluding those with: {reason}.")
    return samples


def _map_label_names(
    aliases: Sequence[str], training_rows: pd.DataFrame, pack: Pack
) -> dict[str, str]:
    """Map each alias to its name in `pack`. A pack without labels gives an empty mapping."""
    if pack.labels:
        resolve_labels(pack, count_labels(training_rows, LABEL_COLUMNS))
        return {alias: pack.find(alias) or alias for alias in aliases}
    if (training_rows["caption"] == "").all():
        raise InputError(
            "No training row has a caption. To train on labels, set --modality to cfp, oct, cxr "
            "or your own pack, which `medkco draft-pack` creates."
        )
    if aliases:
        print_notice("Without --modality only the captions are used, not the labels.")
    return {}


def _find_held_out_rows(
    rows: pd.DataFrame,
    held_out_aliases: set[str],
    hold_out: HoldOut,
    term_finder: TermFinder | None,
) -> NDArray[np.bool_]:
    def has_held_out_label(value: str) -> bool:
        return not held_out_aliases.isdisjoint(split_labels(value))

    is_match = map_unique_values(rows["caption"], hold_out.is_mentioned_in, bool)
    if term_finder:
        is_match |= _find_captions_with_terms(rows["caption"], term_finder)
    for column in ("labels", "uncertain"):
        is_match |= map_unique_values(rows[column], has_held_out_label, bool)
    # A study or an image may have several rows, of which only one names the label.
    study_indices = group_studies(rows)
    is_match = np.isin(study_indices, study_indices[is_match])
    return rows["image"].isin(rows["image"][is_match]).to_numpy()


def _find_captions_with_terms(captions: pd.Series, term_finder: TermFinder) -> pd.Series:
    @lru_cache(_SENTENCE_CACHE_SIZE)
    def is_term_in_sentence(sentence: str) -> bool:
        return bool(term_finder.find_mentions(tokenize_sentence(sentence)))

    def is_term_in_caption(caption: str) -> bool:
        # Without colons there are no headings, so `split_sentences` also returns the history.
        return any(map(is_term_in_sentence, split_sentences(caption.replace(":", " "))))

    return map_unique_values(captions, is_term_in_caption, bool)
