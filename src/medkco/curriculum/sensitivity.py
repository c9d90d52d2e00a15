"""The label-level curriculum: labeled samples are trained in order of diagnostic sensitivity.

A knowledge pack assigns each label a stage, by how well the modality can show it:

1. A sign that is directly visible, such as hard exudates in a fundus photograph.
2. A diagnosis that is likely given several signs together, such as diabetic retinopathy.
3. A diagnosis that requires another examination to confirm, such as glaucoma.

A sample belongs to the highest stage among its labels.
"""

from collections.abc import Mapping, Sequence

STAGE_NAMES = {1: "visible signs", 2: "likely diagnoses", 3: "diagnoses to confirm"}


def compute_label_stage(
    stage_by_label: Mapping[str, int],
    positive: Sequence[str],
    uncertain: Sequence[str] = (),
    negative: Sequence[str] = (),
) -> int:
    """Compute the stage of a sample from its labels.

    Args:
        stage_by_label: Stage of each label.
        positive: The sample's positive labels.
        uncertain: The sample's uncertain labels.
        negative: The sample's negative labels, used only if it has no other labels.

    Returns:
        The highest stage among the labels.

    Raises:
        KeyError: If a label is missing from `stage_by_label`. There is no default stage.
        ValueError: If the sample has no labels.
    """
    return max(stage_by_label[label] for label in [*positive, *uncertain] or negative)
