import math

import numpy as np
import pandas as pd
import pytest
import torch

import medkco
from medkco.data.batching.label_targets import LabelTargets
from medkco.data.batching.pairs import Pairs
from medkco.knowledge.pack import Pack
from medkco.objective.label_loss import compute_label_loss

PACK = Pack(
    labels={
        "normal": {"stage": 1},
        "opacity": {"stage": 1},
        "pneumonia": {"stage": 2, "kind_of": ["opacity"]},
    }
)


def build_targets(labels, sources):
    images = [f"/{index}.png" for index in range(len(labels))]
    table = pd.DataFrame({"image": images, "labels": labels, "source": sources, "caption": "text"})
    return LabelTargets(Pairs.from_rows(medkco.read_manifest(table)), PACK, np.ones(len(labels)))


def get_columns(targets, row_count):
    """Return the targets, weights and offsets of all rows, by label."""
    terms = targets.sample_terms(np.arange(row_count), np.random.default_rng(0))
    return {
        prompt: [array[:, index] for array in terms[1:]]
        for index, prompt in enumerate(terms.prompts)
    }


def test_loss_averages_over_known_targets():
    logits, targets = torch.tensor([[0, math.log(3), 50]]), torch.tensor([[1.0, 0, 0]])
    loss = compute_label_loss(logits, targets, torch.tensor([[3.0, 1, 0]]))
    assert loss.item() == pytest.approx((3 * math.log(2) + math.log(4)) / 2)
    assert compute_label_loss(logits, targets, torch.zeros(1, 3)) == 0


def test_targets_follow_subtypes_and_mask_unknown_labels():
    columns = get_columns(build_targets(["pneumonia", "opacity", "normal", ""], "a"), 4)
    assert columns["opacity"][0].tolist() == [1, 1, 0, 0]
    assert (columns["opacity"][1] > 0).tolist() == [True, True, True, False]
    assert columns["pneumonia"][0].tolist() == [1, 0, 0, 0]
    assert (columns["pneumonia"][1] > 0).tolist() == [True, False, True, False]


def test_source_prevalence_gives_no_gradient():
    """At a logit of 0, nothing is gained by shifting the logits of one source."""
    labels = ["pneumonia"] * 100 + ["normal"] * 900 + ["pneumonia"] * 180 + ["normal"] * 20
    targets = build_targets(labels, ["a"] * 1000 + ["b"] * 200)
    is_positive, weights, offsets = map(torch.from_numpy, get_columns(targets, 1200)["pneumonia"])
    gradients = weights * (offsets.sigmoid() - is_positive)
    assert gradients[:1000].mean().abs() < 0.002
    assert gradients[1000:].mean().abs() < 0.005
    assert targets.compute_prior_log_odds()["pneumonia"] == pytest.approx(math.log(280.5 / 920.5))


def test_label_without_negatives_has_no_targets():
    assert build_targets(["pneumonia", "opacity"], "a").labels == []
