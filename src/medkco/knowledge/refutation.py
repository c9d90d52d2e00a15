"""Rules that decide whether an image's labels contradict a text, making it a valid negative.

A finding that the labels do not mention is assumed to be absent. A text that is consistent with
the labels is not a valid negative. For example, a scan labeled "no diabetic macular edema" may be
normal, and a model trained to separate it from "normal" learns a spurious feature: the scanner.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings, Statement, parse_negated_label

_OPPOSITE_POLARITY = {"positive": "negative", "negative": "positive", "uncertain": "uncertain"}


@dataclass(frozen=True)
class Evidence:
    """What the labels of an image imply about all labels of the pack.

    Attributes:
        present_labels: The positive labels and their ancestors.
        possible_labels: Labels that are consistent with the image's labels.
        absent_labels: The negative labels and their subtypes.
        is_normal: Whether the image is labeled normal and has no abnormal positive label.
    """

    present_labels: frozenset[str]
    possible_labels: frozenset[str]
    absent_labels: frozenset[str]
    is_normal: bool


def is_healthy_label(pack: Pack, name: str) -> bool:
    """Return whether `name` states no abnormality, as "normal", "normal X" and "no X" do."""
    is_normal = name == pack.find("normal") or name.lower().startswith("normal ")
    return is_normal or bool(parse_negated_label(name))


class Refutation:
    """Checks statements against the labels of an image, using a pack's label hierarchy.

    Args:
        pack: The knowledge pack.

    Attributes:
        healthy_labels: The labels that state no abnormality: "normal", "normal X" and "no X".
    """

    def __init__(self, pack: Pack) -> None:
        self._ancestors_by_label = pack.ancestors_by_label
        self._normal_label = pack.find("normal")
        self._subtypes_by_label: dict[str, set[str]] = {name: set() for name in pack.labels}
        for name, ancestors in pack.ancestors_by_label.items():
            for ancestor in ancestors:
                self._subtypes_by_label[ancestor].add(name)
        self.healthy_labels = {name for name in pack.labels if is_healthy_label(pack, name)}
        # Maps "no glaucoma" to "glaucoma", and "a disease" to "normal".
        self._negated_label_by_name = {
            name: pack.find(negated_name)
            for name in pack.labels
            if (negated_name := parse_negated_label(name))
        }
        if any_disease_label := pack.find("a disease"):
            self._negated_label_by_name[any_disease_label] = self._normal_label

    def collect_evidence(self, findings: Findings) -> Evidence:
        """Infer which labels of the pack are present or possible in an image.

        Args:
            findings: All labels of the image.

        Returns:
            The evidence to pass to `refutes_statement`.
        """
        statements = [
            self._resolve_negation(polarity, name)
            for polarity, names in findings._asdict().items()
            for name in names
        ]
        positive_labels, negative_labels, uncertain_labels = (
            {name for polarity, name in statements if polarity == field}
            for field in Findings._fields
        )
        ancestors_by_label = self._ancestors_by_label
        abnormal_labels = positive_labels - self.healthy_labels
        reported_labels = positive_labels | uncertain_labels
        ancestors = {
            ancestor for name in reported_labels for ancestor in ancestors_by_label[name] - {name}
        }
        # All subtypes of a label are possible, unless one of them is also reported: "diabetic
        # retinopathy" without a grade is consistent with every grade.
        most_specific_labels = reported_labels - ancestors
        candidate_labels = ancestors | self._collect_subtypes(most_specific_labels)
        if not abnormal_labels:
            if self._normal_label in negative_labels:
                candidate_labels |= ancestors_by_label.keys() - self.healthy_labels
            else:
                candidate_labels |= self.healthy_labels
        absent_labels = self._collect_subtypes(negative_labels)
        return Evidence(
            present_labels=frozenset().union(
                *(ancestors_by_label[name] for name in positive_labels)
            ),
            possible_labels=frozenset(candidate_labels - absent_labels),
            absent_labels=absent_labels,
            is_normal=self._normal_label in positive_labels and not abnormal_labels,
        )

    def refutes_statement(self, evidence: Evidence, statement: Statement) -> bool:
        """Check whether the labels of an image contradict a statement.

        Args:
            evidence: The result of `collect_evidence` for the image.
            statement: A polarity and a canonical label name.

        Returns:
            True if the statement negates a present label or asserts an impossible one.
        """
        polarity, name = self._resolve_negation(*statement)
        if polarity == "negative":
            return name in evidence.present_labels
        return name not in evidence.possible_labels

    def infer_findings(self, findings: Findings) -> Findings:
        """Extend the labels of an image with those that they imply, for use as targets.

        Args:
            findings: All labels of the image.

        Returns:
            As `positive`, the labels that are stated or implied. As `uncertain`, those that are
            stated as uncertain, or neither implied nor refuted. As `negative`, the stated
            negative labels and their subtypes. Every label that is not returned is absent too.
        """
        evidence = self.collect_evidence(findings)
        candidate_labels = {*evidence.possible_labels, *self._negated_label_by_name}
        uncertain_labels = {
            name
            for name in candidate_labels
            if not self.refutes_statement(evidence, ("positive", name))
        }
        if findings.uncertain:
            # An uncertain subtype does not rule out the other subtypes of a positive label.
            certain_findings = findings._replace(uncertain=())
            uncertain_labels.update(
                findings.uncertain, self.infer_findings(certain_findings).uncertain
            )
        positive_labels = {*findings.positive, *evidence.present_labels} | {
            name
            for name, negated_label in self._negated_label_by_name.items()
            if negated_label and self._confirms_absence(evidence, negated_label)
        }
        negative_labels = self._collect_subtypes(findings.negative)
        return Findings(
            positive=tuple(positive_labels),
            negative=tuple(negative_labels - positive_labels - uncertain_labels),
            uncertain=tuple(uncertain_labels - positive_labels),
        )

    def find_unseen_labels(
        self, labels: Sequence[str], row_findings: Sequence[Findings]
    ) -> list[str]:
        """Find the abnormalities that do not occur in a dataset.

        Args:
            labels: Canonical names of the candidate labels.
            row_findings: The findings of the dataset's rows.

        Returns:
            The abnormal labels that no row has as positive or uncertain, in their input order.
        """
        seen_labels = {
            name for findings in row_findings for name in (*findings.positive, *findings.uncertain)
        }
        return [
            name for name in labels if name not in seen_labels and name not in self.healthy_labels
        ]

    def _collect_subtypes(self, names: Iterable[str]) -> frozenset[str]:
        """Return `names` and all their subtypes."""
        return frozenset().union(*(self._subtypes_by_label[name] for name in names))

    def _confirms_absence(self, evidence: Evidence, name: str) -> bool:
        """Return whether the label `name` is known to be absent, not merely unmentioned."""
        if name in evidence.present_labels or name in evidence.possible_labels:
            return False
        return name in evidence.absent_labels or evidence.is_normal or name == self._normal_label

    def _resolve_negation(self, polarity: str, name: str) -> tuple[str, str]:
        """Rewrite a statement about "no X" as one about "X" with the opposite polarity."""
        negated_label = self._negated_label_by_name.get(name)
        return (_OPPOSITE_POLARITY[polarity], negated_label) if negated_label else (polarity, name)
