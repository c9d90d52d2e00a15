"""Tests for the detection of left/right references."""

import pytest

from medkco.knowledge.laterality import mentions_laterality

TEXTS_WITH_LATERALITY = (
    "Left effusion; right-sided port; rightward shift; RIGHT_EYE; Rt. hilum; lt base; R lung; "
    "opacity (L); R>L; worse on the L.; cataract OD; drusen, o.s.; RUL mass; LLL; LUQ pain; "
    "lingular opacity; dextrocardia; levoscoliosis; dextro-convex curve; situs inversus; LV dilated"
)
TEXTS_WITHOUT_LATERALITY = (
    "bright lesion; cleft palate; upright film; copyright; bilateral effusions; L4 fracture; "
    "L-spine; 2 L of oxygen; CRP 40 mg/L; r/o pneumonia; levofloxacin; dextrose; in situ; "
    "alternating; re-expansion; osteophytes"
)


@pytest.mark.parametrize("text", TEXTS_WITH_LATERALITY.split("; "))
def test_detects_laterality(text):
    assert mentions_laterality(text)


@pytest.mark.parametrize("text", TEXTS_WITHOUT_LATERALITY.split("; "))
def test_ignores_text_without_laterality(text):
    assert not mentions_laterality(text)
