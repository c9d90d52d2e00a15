"""Tests of caption extraction from radiology reports."""

import pytest

from medkco.data.importers.report_sections import (
    extract_findings_and_impression,
    extract_report_caption,
)


@pytest.mark.parametrize(
    ("report", "expected_caption"),
    [
        (
            "WET READ: Mass?\n FINAL REPORT\n INDICATION: ___ with cough\n\n FINDINGS: \n\n Clear\n"
            " since ___.\n\n IMPRESSION: Normal.\n\n NOTIFICATION: Dr. ___ was told.\n",
            "Clear since. Normal.",
        ),
        ("COMPARISONS: None.\n FINDNGS: Edema.\n IMPRESION: Worse.", "Edema. Worse."),
        ("FINDINGS:\n LUNGS: Clear.\n HEART: Large.", "LUNGS: Clear. HEART: Large."),
        ("PORTABLE CHEST\n\n HISTORY: Fall.\n \n Rib\n fracture.\n", "Rib fracture."),
        ("PORTABLE CHEST\n\n HISTORY: Fall.\n", ""),
        ("", ""),
    ],
)
def test_extracts_sections_that_describe_image(report, expected_caption):
    assert extract_report_caption(report) == expected_caption


@pytest.mark.parametrize(
    ("report", "expected_caption"),
    [
        ("HISTORY: Fall.\nCHEST, TWO VIEWS: Clear.\n\nNo mass.", "Clear. No mass."),
        ("AP CHEST: 1/2/20\nFINDINGS: Clear.\nCHEST WALL: Intact.", "Clear. CHEST WALL: Intact."),
    ],
)
def test_view_heading_starts_the_findings_unless_they_have_a_heading(report, expected_caption):
    assert extract_report_caption(report) == expected_caption


@pytest.mark.parametrize(
    "report",
    [
        "Clear. No mass.",
        "Clear.\n\nNo mass.",
        "History: cough FINDINGS: Clear. Impression: No mass. Recommendation: CT.",
        "indication: cough. findings: Clear. impression: No mass.",
        "Patient: Ann Lee\r\nFindings\r\nClear.\r\n\r\nCONCLUSION\r\nNo mass.\r\n\r\nBo Wu, MD",
        "**History:** Fall.\n**Findings:** Clear.\n**Impression:** No mass.",
        "<p><b>History:</b> Fall</p><p><b>Findings:</b>&nbsp;Clear.<br>No mass.</p>",
        "FINDINGS - Clear._x000D_\nIMPRESSION - No mass.",
        r"Clinical details: Fall.\.br\Report: Clear. No mass.\.br\Reported by Bo Wu",
        "Clear. No mass. This report was electronically signed by Bo Wu on 1/2/20.",
        "Name: Ann Lee\nDOB: 1/2/60\nClinical findings: Rales.\nClear.\nNo mass.",
        "FINDINGS: Mass?\nFINAL REPORT\nFINDINGS: Clear.\nOPINION: No mass.",
        "FINDINGS: Clear.\nIMPRESSION: No mass.\n*** FINAL REPORT ***",
        "FINDINGS: Clear.\nDictated by: Bo Wu\nADDENDUM: No mass.\nRadiologist: Bo Wu",
    ],
)
def test_layouts_of_one_report_give_one_caption(report):
    assert extract_findings_and_impression(report) == "Clear. No mass."


@pytest.mark.parametrize(
    "findings",
    ["Compression: None. Patent: Yes.", "Bone age: 12 years.", "Known history of a mass."],
)
def test_keeps_text_that_resembles_a_heading(findings):
    assert extract_findings_and_impression(f"FINDINGS:\n{findings}") == findings


@pytest.mark.parametrize(
    ("report", "expected_caption"),
    [
        (
            "HISTORY: cough\nCOMPARISON: none\nLUNGS: Mass.\nPLEURA: Fluid.\nIMPRESSION: As above.",
            "LUNGS: Mass. PLEURA: Fluid. As above.",
        ),
        ("Indication: Cough.\nFever.\n\nMass.\n\nImpression: As above.", "Mass. As above."),
        ("HISTORY:\n\nCough.\n\nCOMPARISON:\nLUNGS: Mass.\nOPINION: New.", "LUNGS: Mass. New."),
        ("Mass.\nIMPRESSION: As above.\nSigned by Bo Wu\n\nConfidential.", "Mass. As above."),
        ("History: Cough.\n\nFever.\nFINDINGS: Mass.", "Mass."),
    ],
)
def test_keeps_findings_that_have_no_heading(report, expected_caption):
    assert extract_findings_and_impression(report) == expected_caption


@pytest.mark.parametrize(
    "report",
    [
        "FINDINGS: Edema. Comparison: none. Mass.",
        "FINDINGS: Edema. Notification: Dr. B. Wu was told. Mass.",
        "FINDINGS:\nComparison: None. No CT.\nEdema.\nIMPRESSION: Mass.",
        "Exam: CT. History: Cough. Fever. FINDINGS: Edema. Mass.",
        "History: Cough. Fever. Comparison: none. Edema. Mass.",
        "History: Cough. Edema. Mass. Recommendation: CT.",
        "Edema.\nHistory: cough\nMass.\n\nSigned by Bo Wu\nGeneral Hospital",
        "History: Cough for two weeks and a question of\npneumonia. Fever.\n\nEdema. Mass.",
    ],
)
def test_inline_or_last_context_heading_consumes_one_sentence_or_line(report):
    assert extract_findings_and_impression(report) == "Edema. Mass."
