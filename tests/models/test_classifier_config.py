import numpy as np
import pytest

from medkco.models.classifier_config import ClassifierConfig

SCREENING = {"sensitivity": 0.9, "negative_class": "a", "thresholds": (0.1, 0.05, 0.5)}


@pytest.mark.parametrize(
    ("kind", "fields", "probabilities", "expected"),
    [
        ("multi-label", {}, [0.7, 0.1, 0.1], "ac"),
        ("multi-label", {}, [0.6, 0.1, 0.0], ""),
        ("single-label", {}, [0.8, 0.15, 0.05], "a"),
        ("single-label", {}, [0.6, 0.25, 0.15], "c"),
        ("single-label", SCREENING, [0.9, 0.06, 0.04], "b"),
        ("single-label", SCREENING, [0.56, 0.04, 0.4], "a"),
        ("single-label", SCREENING | {"negative_class": None}, [0.05, 0.46, 0.49], "b"),
        ("ordinal", {"thresholds": (0, 0.5, 0.3)}, [0.55, 0.25, 0.2], "a"),
        ("ordinal", {"thresholds": (0, 0.5, 0.3)}, [0.45, 0.3, 0.25], "b"),
        ("ordinal", {"thresholds": (0, 0.5, 0.3)}, [0.6, 0.05, 0.35], "c"),
    ],
)
def test_decision_rule(kind, fields, probabilities, expected):
    prevalences = (0.7, 0.2, 0.1)
    defaults = {"prevalences": prevalences, "thresholds": prevalences, "sensitivity": None}
    config = ClassifierConfig.model_construct(kind=kind, classes=tuple("abc"), **defaults | fields)
    (decisions,) = config.compute_decisions(np.array([probabilities]))
    assert "".join(np.array(config.classes)[decisions]) == expected
