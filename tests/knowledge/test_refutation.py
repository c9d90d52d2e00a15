"""Tests for checking statements against an image's labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings, sample_text
from medkco.knowledge.refutation import Refutation

LABEL_NAMES = ["normal", "normal rim", "cyst", "no cyst", "mass", "no fluid", "a disease"]
PACK = Pack(
    labels={name: {"stage": 1} for name in LABEL_NAMES}
    | {f"{size} cyst": {"stage": 1, "kind_of": "cyst"} for size in ("small", "large")}
)
REFUTATION = Refutation(PACK)
HEALTHY_LABELS = {"normal", "normal rim", "no cyst", "no fluid"}
CYST_LABELS = {"cyst", "small cyst", "large cyst"}


def find_unrefuted_labels(findings, polarity="positive"):
    evidence = REFUTATION.collect_evidence(findings)
    return {
        name for name in PACK.labels if not REFUTATION.refutes_statement(evidence, (polarity, name))
    }


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (Findings(("normal",)), HEALTHY_LABELS),
        (Findings(("no cyst",)), {*HEALTHY_LABELS, "a disease"}),
        (Findings(("no fluid",)), {*HEALTHY_LABELS, "a disease"}),
        (Findings(negative=("mass",)), {*HEALTHY_LABELS, "a disease"}),
        (Findings(("a disease",)), {*CYST_LABELS, "mass", "no cyst", "a disease"}),
        (Findings(negative=("no cyst",)), {*CYST_LABELS, "a disease"}),
        (Findings(("mass",)), {"mass", "no cyst", "a disease"}),
        (Findings(("small cyst",)), {"small cyst", "cyst", "a disease"}),
        (Findings(("cyst",)), {*CYST_LABELS, "a disease"}),
        (Findings(("cyst", "small cyst")), {"cyst", "small cyst", "a disease"}),
        (Findings(("cyst",), ("large cyst",)), {"cyst", "small cyst", "a disease"}),
        (Findings(uncertain=("small cyst",)), {*HEALTHY_LABELS, "cyst", "small cyst", "a disease"}),
    ],
)
def test_labels_consistent_with_findings_are_not_refuted(findings, expected):
    assert find_unrefuted_labels(findings) == expected


def test_negative_statement_is_refuted_by_label_or_subtype():
    unrefuted_labels = find_unrefuted_labels(
        Findings(("small cyst",), uncertain=("mass",)), "negative"
    )
    assert set(PACK.labels) - unrefuted_labels == {"cyst", "small cyst", "a disease"}


def test_statements_are_checked_independently():
    evidence = REFUTATION.collect_evidence(Findings(("mass", "cyst")))
    assert not REFUTATION.refutes_statement(evidence, ("positive", "mass"))
    assert not REFUTATION.refutes_statement(evidence, ("negative", "normal"))
    assert REFUTATION.refutes_statement(evidence, ("negative", "cyst"))


@given(st.sampled_from(list(BUILT_IN_PACKS)), st.integers(0, 10_000))
def test_findings_never_refute_their_own_text(modality, seed):
    pack, rng = load_pack(modality), np.random.default_rng(seed)
    findings = Findings(**{rng.choice(Findings._fields): (str(rng.choice(list(pack.labels))),)})
    refutation = Refutation(pack)
    evidence = refutation.collect_evidence(findings)
    sampled_text = sample_text(pack, findings, rng)
    assert not any(
        refutation.refutes_statement(evidence, statement) for statement in sampled_text.statements
    )


def test_unseen_labels_exclude_seen_and_healthy_labels():
    row_findings = [Findings(("normal",), ("large cyst",)), Findings(uncertain=("small cyst",))]
    assert REFUTATION.find_unseen_labels(list(PACK.labels), row_findings) == [
        "cyst",
        "mass",
        "a disease",
        "large cyst",
    ]
