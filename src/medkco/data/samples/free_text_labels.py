"""Conversion of labels that are free text, as in the paper's fundus tables, to captions."""

import pandas as pd

from medkco.data.samples.labels import LABEL_COLUMNS, count_labels, split_labels
from medkco.data.tables.cells import map_unique_values
from medkco.knowledge.pack import PLACEHOLDER, Pack
from medkco.progress import print_notice

_EXAMPLE_COUNT = 5


def move_unknown_labels_to_captions(rows: pd.DataFrame, pack: Pack) -> pd.DataFrame:
    """Remove the labels that `pack` does not define, and append them to their rows' captions.

    They are not added to the pack, because a model directory contains its pack, and free text may
    describe a patient.

    Args:
        rows: Rows from `read_manifest`.
        pack: The knowledge pack. If it has no labels, `rows` is returned unchanged.

    Returns:
        A copy of `rows`. Negative and uncertain labels are worded by the pack's sentence templates.
    """
    unknown_labels = [label for label in count_labels(rows, LABEL_COLUMNS) if not pack.find(label)]
    if not pack.labels or not unknown_labels:
        return rows
    sentences = pack.sentences
    templates = (PLACEHOLDER, sentences.negative[0], sentences.uncertain[0])
    rows, unknown_label_set = rows.copy(), set(unknown_labels)
    for column, template in zip(LABEL_COLUMNS, templates, strict=True):
        rows[column], texts = _extract_labels(rows[column], unknown_label_set, template)
        rows["caption"] = (rows["caption"] + " " + texts).str.strip()
    examples = ", ".join(f"'{label[:60]}'" for label in unknown_labels[:_EXAMPLE_COUNT])
    print_notice(
        f"{len(unknown_labels):,} labels are not in the pack '{pack.name}' and are used as "
        f"captions. The most frequent: {examples}."
    )
    return rows


def _extract_labels(
    cells: pd.Series, labels: set[str], template: str
) -> tuple[pd.Series, pd.Series]:
    """Return `cells` without `labels`, and one sentence for each label that was removed."""

    def remove_labels(cell: str) -> str:
        return ";".join(label for label in split_labels(cell) if label not in labels)

    def format_sentences(cell: str) -> str:
        return " ".join(
            template.replace(PLACEHOLDER, label).rstrip(".") + "."
            for label in split_labels(cell)
            if label in labels
        )

    return map_unique_values(cells, remove_labels), map_unique_values(cells, format_sentences)
