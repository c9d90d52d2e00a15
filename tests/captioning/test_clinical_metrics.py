import pytest

from medkco.captioning.clinical_metrics import extract_abnormalities, score_abnormalities
from medkco.knowledge.loading import load_pack


def compute_metrics(candidates, references):
    labels = (extract_abnormalities(texts, load_pack("cxr")) for texts in (candidates, references))
    return score_abnormalities(*labels, range(len(references)), 20)


def test_counts_only_affirmed_abnormalities():
    references = ["Effusion and edema.", "No effusion.", "Normal chest.", "The heart is enlarged."]
    candidates = ["No effusion. Edema.", "Effusion.", "Normal chest.", "Cardiomegaly."]
    # 2 true positives, 1 false positive and 1 false negative.
    assert compute_metrics(candidates, references)["clinical_f1"].value == pytest.approx(4 / 6)


def test_is_omitted_if_no_reference_has_a_finding():
    assert compute_metrics(["Edema."], ["Normal chest."]) == {}
