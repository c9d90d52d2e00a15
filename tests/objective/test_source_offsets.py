import math

import pytest
import torch

from medkco.objective.loss import compute_directional_losses, compute_source_offsets


def test_negatives_from_other_sources_are_weighted():
    group_ids, source_indices = torch.tensor([0, 1, 2, 0]), torch.tensor([0, 0, 1, 1])
    logits = compute_source_offsets(source_indices, group_ids, 5, 0.1)
    losses, _ = compute_directional_losses(
        logits, logits.T, group_ids, torch.ones(4, 5, dtype=bool)
    )
    # The first image has two positives, a negative of each source, and an unpaired text.
    assert losses[0].item() == pytest.approx(math.log(2 + 1 + 0.1 + 1))
    assert losses[1].item() == pytest.approx(math.log(1 + 1 + 0.2 + 1))
