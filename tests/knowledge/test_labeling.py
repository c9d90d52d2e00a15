"""The report labeler, on a table of reports and on generated sentences for every label."""

import re
from functools import cache
from pathlib import Path

import pytest

from medkco.knowledge.labeling.labeler import ReportLabeler
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings
from medkco.knowledge.refutation import is_healthy_label

POLARITY_BY_SIGN = {"+": "positive", "-": "negative", "?": "uncertain"}
POLARITY_BY_TEMPLATE = {
    "There is {}.": "positive",
    "No interval change in the {}.": "positive",
    "No artifact, but {} is seen.": "positive",
    "No artifact, blur or {}.": "negative",
    "The {} has resolved.": "negative",
    "Findings may represent {}.": "uncertain",
    "{} cannot be excluded.": "uncertain",
    "History of {}.": None,
}


@cache
def get_labeler(pack_name):
    return ReportLabeler(load_pack(pack_name))


def derive_polarities(labeler, report):
    return {label.name: label.polarity for label in labeler.derive_labels(report)}


def read_cases(pack_name):
    text = Path(__file__).with_name("labeled_reports.txt").read_text(encoding="utf-8")
    section = text.partition(f"\n[{pack_name}]\n")[2].partition("\n[")[0]
    for report, labels in re.findall(r"^([^#\n].*) =>(.*)$", section, re.MULTILINE):
        entries = re.split(r" (?=[-+?])", labels)[1:]
        yield report.replace(r"\n", "\n"), {e[1:]: POLARITY_BY_SIGN[e[0]] for e in entries}


@pytest.mark.parametrize("pack_name", BUILT_IN_PACKS)
def test_labels_match_the_table(pack_name):
    expected = dict(read_cases(pack_name))
    actual = {report: derive_polarities(get_labeler(pack_name), report) for report in expected}

    assert len(expected) > 10
    assert not [item for item in actual.items() if item[1] != expected[item[0]]]


@pytest.mark.parametrize("pack_name", BUILT_IN_PACKS)
def test_every_alias_is_labeled_in_every_context(pack_name):
    pack, errors = load_pack(pack_name), []
    for name, label in pack.labels.items():
        if is_healthy_label(pack, name) or name == "a disease":
            continue
        for alias in (name, *(text for text in label.spellings if not {":", "/"} & set(text))):
            for template, polarity in POLARITY_BY_TEMPLATE.items():
                report = template.format(alias)
                if derive_polarities(get_labeler(pack_name), report).get(name) != polarity:
                    errors.append(report)

    assert not errors


def test_custom_pack_uses_all_kinds_of_terms():
    stenosis = {
        "stage": 1,
        "mentions": ["narrowed lumen"],
        "absence_terms": ["patent lumen"],
        "unrelated_terms": ["spinal stenosis"],
    }
    labeler = ReportLabeler(Pack(labels={"stenosis": stenosis, "HER2+": {"stage": 1}}))

    assert labeler.derive_findings("Two stenoses.") == Findings(positive=("stenosis",))
    assert labeler.derive_findings("The lumen is narrowed.") == Findings(positive=("stenosis",))
    assert labeler.derive_findings("The lumen is patent.") == Findings(negative=("stenosis",))
    assert labeler.derive_findings("Spinal stenosis. HER2 is pending. Normal.") == Findings()
    assert labeler.derive_findings("Possibly HER2+.") == Findings(uncertain=("HER2+",))


def test_evidence_is_the_sentence_with_the_final_polarity():
    labels = get_labeler("cxr").derive_labels("No left effusion. Small right\neffusion.")

    assert [(label.polarity, label.sentence[:11]) for label in labels] == [
        ("positive", "Small right")
    ]
