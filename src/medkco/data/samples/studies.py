"""The definition of an imaging study, and the pooling of rows and arrays per study.

Two rows belong to one study if they agree in `study`, `patient` and `source`. So a study id need
only be unique within a patient, as a visit number or "left" is. A row without `patient` takes that
of the other rows with its study id, unless they name several. Rows that this does not identify
belong to one study if they have the same image path, as the frames of a volume do.
"""

from functools import partial
from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medkco.data.samples.labels import merge_labels_per_image, split_labels
from medkco.data.tables.cells import map_unique_values
from medkco.errors import InputError
from medkco.hashing import hash_identifier

type Unit = Literal["image", "study"]
"""The values of the `per` parameter: what one result refers to."""


def parse_unit(per: str) -> Unit:
    """Return the value of a `per` parameter, in lowercase.

    Raises:
        InputError: If `per` is neither "image" nor "study".
    """
    units: tuple[Unit, ...] = get_args(Unit.__value__)
    for unit in units:
        if unit == str(per).strip().lower():
            return unit
    raise InputError(f"per must be {' or '.join(map(repr, units))}, got {per!r}.")


def hash_id_column(rows: pd.DataFrame, column: str) -> NDArray[np.uint64]:
    """Return the `hash_identifier` of each value in `column`, or zeros if `rows` lacks it."""
    if column not in rows:
        return np.zeros(len(rows), np.uint64)
    hash_value = partial(hash_identifier, namespace=column)
    return map_unique_values(rows[column], hash_value, np.uint64).to_numpy()


def group_studies(rows: pd.DataFrame) -> NDArray[np.intp]:
    """Assign each row to a study.

    Args:
        rows: A table with the column `image`, and optionally `study`, `patient` and `source`.

    Returns:
        Study indices of shape (rows,), numbered from 0 in order of first appearance.
    """
    file_indices = pd.factorize(rows["image"])[0]
    if not (study_ids := hash_id_column(rows, "study")).any():
        return file_indices
    patient_ids, source_ids = hash_id_column(rows, "patient"), hash_id_column(rows, "source")
    is_ambiguous = count_patients_per_study_id(study_ids, patient_ids, source_ids) > 1
    keys = pd.DataFrame(
        {"study": study_ids, "source": source_ids, "patient": patient_ids * is_ambiguous}
    )
    id_indices = keys.groupby(list(keys)).ngroup().to_numpy()
    is_unidentified = (study_ids == 0) | (is_ambiguous & (patient_ids == 0))
    return pd.factorize(np.where(is_unidentified, -1 - file_indices, id_indices))[0]


def count_patients_per_study_id(
    study_ids: NDArray[np.uint64], patient_ids: NDArray[np.uint64], source_ids: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """Count the patient ids that occur with each row's study id in its source.

    The arguments are results of `hash_id_column`. The count is 0 for a row without a study id.
    """
    patients = pd.Series(
        pd.arrays.IntegerArray(patient_ids.copy(), (patient_ids == 0) | (study_ids == 0))
    )
    return patients.groupby([study_ids, source_ids]).transform("nunique").to_numpy(np.int64)


def pool_studies[T: np.floating](
    values: NDArray[T], study_indices: ArrayLike, reduction: Literal["mean", "max"] = "mean"
) -> NDArray[T]:
    """Reduce the rows of each study to one.

    Args:
        values: Scores or embeddings of shape (rows, ...). Embeddings are not normalized again.
        study_indices: The study of each row, of shape (rows,). Any integers.
        reduction: The element-wise reduction.

    Returns:
        An array of shape (studies, ...) and the dtype of `values`, in order of first appearance.
    """
    indices = pd.factorize(np.asarray(study_indices))[0]
    row_counts = np.bincount(indices)
    shape = (len(row_counts), *values.shape[1:])
    if reduction == "max":
        maxima = np.full(shape, -np.inf, values.dtype)
        np.maximum.at(maxima, indices, values)
        return maxima
    sums = np.zeros(shape, np.promote_types(values.dtype, np.float32))
    np.add.at(sums, indices, values)
    sums /= row_counts.reshape(-1, *[1] * (values.ndim - 1))
    return sums.astype(values.dtype, copy=False)


def merge_study_rows(rows: pd.DataFrame, study_indices: ArrayLike) -> pd.DataFrame:
    """Reduce the manifest rows of each study to one, in the order of `pool_studies`.

    Args:
        rows: Rows from `read_manifest`.
        study_indices: The study of each row, of shape (rows,). Any integers.

    Returns:
        The first row of each study, indexed from 0, with the unique captions of the study joined
        and the union of its labels. A label that the rows disagree on is positive if it is in any
        row, and otherwise uncertain.
    """
    indices = pd.factorize(np.asarray(study_indices))[0]
    first_indices = np.unique(indices, return_index=True)[1]
    studies = rows.take(first_indices).reset_index(drop=True)

    labels = merge_labels_per_image(rows.assign(image=indices, frame=0).reset_index(drop=True))
    labels = labels.take(first_indices).reset_index(drop=True)
    studies["labels"], overriding_labels = labels["labels"], labels["labels"]
    for column in ("uncertain", "negative"):
        cell_pairs = labels[column] + "\n" + overriding_labels
        studies[column] = map_unique_values(cell_pairs, _subtract_labels)
        overriding_labels = overriding_labels + ";" + labels[column]

    captions = pd.DataFrame({"study": indices, "caption": rows["caption"].array})
    captions = captions[captions["caption"] != ""].drop_duplicates()
    joined_captions = (captions["caption"] + " ").groupby(captions["study"]).sum().str[:-1]
    studies["caption"] = joined_captions.reindex(studies.index, fill_value="").astype("str")
    return studies


def _subtract_labels(cell_pair: str) -> str:
    """Return the labels in the first line of `cell_pair` that are not in its second line."""
    labels, removed_labels = map(split_labels, cell_pair.split("\n"))
    return ";".join(label for label in labels if label not in removed_labels)
