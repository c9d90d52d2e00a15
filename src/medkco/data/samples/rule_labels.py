"""Rule-derived labels for the manifest rows that have a caption and no label."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.samples.labels import LABEL_COLUMNS
from medkco.data.samples.rows import is_in_split
from medkco.knowledge.labeling.labeler import ReportLabeler
from medkco.knowledge.labeling.sentences import is_english
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings
from medkco.progress import print_notice

ORIGIN_COLUMN = "label_origin"
EVIDENCE_COLUMN = "label_evidence"
RULE_ORIGIN = "rules"


def is_rule_derived(rows: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a bool mask, shape (row count,), of the `rows` that `medkco label` has labeled."""
    if ORIGIN_COLUMN not in rows:
        return np.zeros(len(rows), bool)
    return rows[ORIGIN_COLUMN].str.lower().eq(RULE_ORIGIN).to_numpy()


def is_caption_only(rows: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a bool mask, shape (row count,), of the captioned `rows` whose image has no label."""
    has_labels = _has_labels(rows)
    # An image may have several rows, of which only one has its labels.
    image_has_labels = has_labels.groupby([rows["image"], rows["frame"]]).transform("any")
    return (rows["caption"].ne("") & ~image_has_labels).to_numpy()


def label_training_rows(rows: pd.DataFrame, pack: Pack) -> pd.DataFrame:
    """Return manifest `rows` with rule-derived labels in the caption-only training rows.

    The validation rows are labeled too, unless one of them has labels: the user's targets are not
    mixed with rule-derived ones. A `pack` without labels leaves `rows` unchanged.
    """
    if not pack.labels:
        return rows
    is_selected, is_validation = is_in_split(rows, "train"), is_in_split(rows, "val")
    if not _has_labels(rows)[is_validation].any():
        is_selected = is_selected | is_validation
    derived = label_captions(rows["caption"][is_selected & is_caption_only(rows)], pack)
    derived = derived[_has_labels(derived)]
    if derived.empty:
        return rows
    # A report negates many findings, and training assumes an unlisted finding to be absent anyway.
    # Listing them would make most label texts unique, so that their features are never cached.
    has_finding = derived["labels"].ne("") | derived["uncertain"].ne("")
    first_negatives = derived["negative"].str.replace(";.*", "", regex=True)
    derived = derived.assign(negative=first_negatives.mask(has_finding, ""))
    print_notice(
        f"Derived labels by rules for {len(derived):,} rows that have only a caption. To disable "
        "this, set data.label_captions=false."
    )
    return merge_derived_labels(rows, derived)


def merge_derived_labels(rows: pd.DataFrame, derived: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with the cells of `derived`, a result of `label_captions` on some of them."""
    return rows.assign(
        **{
            column: derived[column].reindex(rows.index).fillna(rows.get(column, ""))
            for column in derived.columns
        }
    )


def label_captions(captions: pd.Series, pack: Pack, *, evidence: bool = False) -> pd.DataFrame:
    """Derive labels from captions. Each unique caption is processed once.

    Args:
        captions: The texts. Those that are not English are omitted, with a notice.
        pack: Provides the labels and their terms.
        evidence: Add `EVIDENCE_COLUMN`, with the sentence that states each label.

    Returns:
        `LABEL_COLUMNS` and `ORIGIN_COLUMN`, for the index values of the English captions.
    """
    caption_indices, unique_captions = pd.factorize(captions)
    labeler, records = ReportLabeler(pack), []
    for caption in unique_captions:
        labels = labeler.derive_labels(caption)
        record = [
            ";".join(label.name for label in labels if label.polarity == polarity)
            for polarity in Findings._fields
        ]
        record.append(RULE_ORIGIN if labels or is_english(caption) else "")
        if evidence:
            record.append(
                " | ".join(f"{name} ({polarity}): {text}" for name, polarity, text in labels)
            )
        records.append(record)
    headers = [*LABEL_COLUMNS, ORIGIN_COLUMN, *([EVIDENCE_COLUMN] if evidence else [])]
    table = pd.DataFrame(records, columns=headers, dtype="str")
    table = table.iloc[caption_indices].set_axis(captions.index)
    is_labeled = is_rule_derived(table)
    if skipped_count := int((~is_labeled).sum()):
        print_notice(f"{skipped_count:,} captions are not in English, so they get no labels.")
    return table[is_labeled]


def _has_labels(rows: pd.DataFrame) -> pd.Series:
    return rows[list(LABEL_COLUMNS)].ne("").any(axis="columns")
