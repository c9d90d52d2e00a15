"""The table of an evaluation's predictions, with one row per scored image or study."""

import numpy as np
import pandas as pd

from medkco.data.images.inputs import DATA_COLUMN, NO_FRAME
from medkco.evaluation.classes import format_label_matrix
from medkco.evaluation.results import Evaluation


def build_prediction_table(evaluation: Evaluation) -> pd.DataFrame:
    """Join the scored manifest rows of `evaluation` with their targets and predictions.

    Returns:
        The manifest columns that have a value, then `target_<class>` (1, 0, or missing if
        unknown), then the model's outputs, then those of `evaluation.versus` with the prefix
        `versus_`. A manifest column with one of these names gets the suffix `_manifest`.
    """
    columns: dict[str, object] = {}
    if evaluation.studies is not None:
        columns["image_count"] = evaluation.units.image_counts
    if predictions := evaluation.predictions:
        for name, targets, valid_mask in zip(
            predictions.classes, predictions.truth.T, predictions.known.T, strict=True
        ):
            columns[f"target_{name}"] = pd.arrays.IntegerArray(targets.astype(np.int8), ~valid_mask)
    columns |= _build_output_columns(evaluation)
    if evaluation.versus:
        versus_columns = _build_output_columns(evaluation.versus)
        columns |= {f"versus_{name}": values for name, values in versus_columns.items()}
    rows = _select_manifest_columns(evaluation)
    rows = rows.rename(columns={name: f"{name}_manifest" for name in columns})
    return rows.join(pd.DataFrame(columns))


def _select_manifest_columns(evaluation: Evaluation) -> pd.DataFrame:
    """Omit empty columns, and those whose value differs between the images of a study."""
    units = evaluation.units
    image_rows = units.samples.rows.drop(columns=["negative", DATA_COLUMN], errors="ignore")
    first_row_indices = units.first_row_indices[units.unit_indices]

    def is_informative(column: str) -> bool:
        values = image_rows[column].to_numpy()
        is_constant = column == "caption" or (values == values[first_row_indices]).all()
        return is_constant and (values != (NO_FRAME if column == "frame" else "")).any()

    return units.rows[list(filter(is_informative, image_rows.columns))]


def _build_output_columns(evaluation: Evaluation) -> dict[str, object]:
    if (predictions := evaluation.predictions) is None:
        return {f"{name}_rank": ranks for name, ranks in (evaluation.ranks or {}).items()}
    classes, probabilities = predictions.classes, predictions.probabilities
    columns: dict[str, object] = {
        "predicted": format_label_matrix(predictions.decisions, classes),
        "correct": ((predictions.decisions == predictions.truth) | ~predictions.known).all(axis=1),
    }
    if predictions.thresholds is not None:
        is_above = probabilities >= predictions.thresholds
        columns["above_threshold"] = format_label_matrix(is_above, classes)
    return columns | {
        f"probability_{name}": values for name, values in zip(classes, probabilities.T, strict=True)
    }
