import numpy as np
import pytest
import torch
from scipy import sparse

from medkco.captioning.concepts import ConceptCandidates, ConceptHead, select_f1_threshold
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack

REPORTS = ["No effusion."] * 41 + ["Large effusion."] * 10 + ["Old fracture."] * 9


def test_candidates_are_the_frequent_positive_findings():
    candidates = ConceptCandidates.from_reports(REPORTS, load_pack("cxr"))
    assert candidates.names == ["pleural effusion"]
    targets = candidates.build_targets(["No effusion.", "Effusion and fracture."])
    assert targets.toarray().tolist() == [[False], [True]]


@pytest.mark.parametrize("pack", [Pack(), load_pack("oct")], ids=["no pack", "no finding"])
def test_candidates_are_words_of_intermediate_frequency_without_findings(pack):
    candidates = ConceptCandidates.from_reports(REPORTS, pack)
    assert candidates.names == ["large"]
    assert candidates.build_targets(["LARGE mass", "Mass"]).toarray().tolist() == [[True], [False]]


def test_selects_the_candidate_that_correlates_with_the_images():
    embeddings = torch.tensor([[3.0], [3.0], [1.0], [1.0]])
    targets = sparse.csr_array(np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [0, 0, 0]], bool))
    head = ConceptHead(1, 1, 4)
    head.select_concepts(embeddings, targets)
    assert head.select_targets(targets).flatten().tolist() == [True, True, False, False]


def test_threshold_maximizes_f1():
    # Accepting the 1 to 5 highest logits gives an F1 of 0, 0.5, 0.8, 0.67 and 0.57.
    logits, targets = np.array([-1.0, -2, -3, -5, -6]), np.array([0, 1, 1, 0, 0], bool)
    assert select_f1_threshold(logits, targets) == -4
    assert select_f1_threshold(logits, np.zeros(5, bool)) == 0


def test_predicts_a_concept_whose_probability_is_always_below_one_half():
    # The first concept is in 30% of one cluster. The second is in no report.
    indices = torch.arange(400)
    embeddings = torch.eye(2)[indices // 200]
    targets = torch.stack([(indices < 200) & (indices % 20 < 6), indices < 0], dim=1)
    head = ConceptHead(2, 2, 4)
    head.fit_classifier(embeddings, targets, (indices % 2 == 0).numpy())
    assert head.predict_concepts(torch.eye(2)).tolist() == [[True, False], [False, False]]
