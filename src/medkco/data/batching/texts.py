"""Sampling of a batch's texts, with their positive groups and their negative mask."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.batching.pairs import Pairs
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings, Statement, sample_text
from medkco.knowledge.refutation import Evidence, Refutation

# A caption, or the statements of a generated text. Pairs with equal keys are mutual positives.
type GroupKey = str | frozenset[Statement]


class BatchTexts(NamedTuple):
    """The texts of a global batch.

    Attributes:
        texts: One text per pair, followed by the unpaired texts.
        group_ids: Shape (pairs,). Pairs with equal ids are positives for each other.
        negative_mask: Shape (pairs, texts), True where a text is a valid negative for an image.
    """

    texts: list[str]
    group_ids: NDArray[np.intp]
    negative_mask: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class TextSampler:
    """Generates the texts of a batch and selects the negatives of each image.

    A text that is paired with any image of a study is not a negative for the images of that study.

    Attributes:
        pairs: All training pairs.
        pack: Provides the templates, descriptions and label hierarchy.
        refuted_only: If True, a text that is consistent with an image's labels is not a negative
            for that image.
        one_finding: If True, a generated report states one random positive finding, not all.
        unseen_labels: Labels that occur in no training row.
        unseen_negative_count: Number of texts to sample from `unseen_labels` for each batch that
            contains a normal image. They are negatives for the normal images only.
    """

    pairs: Pairs
    pack: Pack
    refuted_only: bool = False
    one_finding: bool = False
    unseen_labels: Sequence[str] = ()
    unseen_negative_count: int = 0
    _evidence_cache: dict[int, Evidence] = field(default_factory=dict)

    def sample_texts(
        self, pair_indices: NDArray[np.intp], captions: list[str], rng: np.random.Generator
    ) -> BatchTexts:
        """Sample the texts of one batch.

        Args:
            pair_indices: Indices into `pairs`, shape (pairs,).
            captions: The caption of each pair's row, or "" if it has none.
            rng: Random number generator.

        Returns:
            The texts, their groups and the negative mask.
        """
        texts_and_keys = [
            self._sample_pair_text(pair_index, caption, rng)
            for pair_index, caption in zip(pair_indices, captions, strict=True)
        ]
        texts, pair_keys = map(list, zip(*texts_and_keys, strict=True))
        group_ids, group_keys = pd.factorize(pd.Series(pair_keys, dtype=object))
        findings_indices = self.pairs.image_findings_indices[self.pairs.row_indices[pair_indices]]
        if self.refuted_only:
            group_mask = self._build_refuted_mask(findings_indices, captions, group_keys.tolist())
        else:
            group_mask = np.ones((len(pair_indices), len(group_keys)), bool)
        study_indices = self.pairs.study_indices[self.pairs.row_indices[pair_indices]]
        group_mask &= ~_find_study_groups(study_indices, group_ids)
        negative_mask = group_mask[:, group_ids]

        if self.unseen_labels and self.unseen_negative_count:
            is_normal = [
                index >= 0 and self._get_evidence(index).is_normal for index in findings_indices
            ]
            unpaired_count = self.unseen_negative_count if any(is_normal) else 0
            for label_index in rng.integers(len(self.unseen_labels), size=unpaired_count).tolist():
                findings = Findings(positive=(self.unseen_labels[label_index],))
                texts.append(sample_text(self.pack, findings, rng).text)
            negative_mask = np.column_stack([negative_mask, *[is_normal] * unpaired_count])
        return BatchTexts(texts, group_ids, negative_mask)

    def _sample_pair_text(
        self, pair_index: int, caption: str, rng: np.random.Generator
    ) -> tuple[str, GroupKey]:
        if pair_index >= len(self.pairs.findings_indices):
            return caption, self._get_caption_key(caption)
        findings = self.pairs.findings[self.pairs.findings_indices[pair_index]]
        if self.one_finding and self.pack.text_style == "report" and findings.positive:
            selected_label = findings.positive[rng.integers(len(findings.positive))]
            findings = findings._replace(positive=(selected_label,))
        return sample_text(self.pack, findings, rng)

    def _get_caption_key(self, caption: str) -> GroupKey:
        """Return the group key of a caption. One that equals a label name gets the label's key."""
        return frozenset([("positive", caption)]) if caption in self.pack.labels else caption

    def _build_refuted_mask(
        self, findings_indices: NDArray[np.intp], captions: list[str], group_keys: list[GroupKey]
    ) -> NDArray[np.bool_]:
        """Return a mask of shape (pairs, groups), True where a text is false for an image.

        A text is assumed false if it has no statements or the image has no labels. The caption of
        the image's own row is never false.
        """
        group_id_by_key = {key: group_id for group_id, key in enumerate(group_keys)}
        caption_group_ids = np.array(
            [group_id_by_key.get(self._get_caption_key(caption), -1) for caption in captions]
        )
        is_own_caption = caption_group_ids[:, None] == np.arange(len(group_keys))
        group_statements = [self._get_statements(key) for key in group_keys]
        unique_statements = list(frozenset().union(*group_statements))
        is_refuted = np.ones_like(is_own_caption)
        is_labeled = findings_indices >= 0
        if unique_statements and is_labeled.any():
            # Shape (statements, groups).
            incidence_matrix = np.array(
                [
                    [statement in statements for statements in group_statements]
                    for statement in unique_statements
                ],
                np.float32,
            )
            unique_indices, inverse_indices = np.unique(
                findings_indices[is_labeled], return_inverse=True
            )
            # Shape (unique findings, statements).
            is_statement_refuted = [
                [
                    self._refutation.refutes_statement(evidence, statement)
                    for statement in unique_statements
                ]
                for evidence in map(self._get_evidence, unique_indices.tolist())
            ]
            # A text is refuted if any of its statements is.
            is_group_refuted = np.array(is_statement_refuted) @ incidence_matrix > 0
            has_statements = incidence_matrix.any(axis=0)
            is_refuted[is_labeled] = is_group_refuted[inverse_indices] | ~has_statements
        return is_refuted & ~is_own_caption

    def _get_statements(self, key: GroupKey) -> frozenset[Statement]:
        """Return a group's statements. A caption has none unless it is a label name or alias."""
        if not isinstance(key, str):
            return key
        label = self.pack.find(key)
        return frozenset([("positive", label)] if label else [])

    @cached_property
    def _refutation(self) -> Refutation:
        return Refutation(self.pack)

    def _get_evidence(self, findings_index: int) -> Evidence:
        if findings_index not in self._evidence_cache:
            findings = self.pairs.image_findings[findings_index]
            self._evidence_cache[findings_index] = self._refutation.collect_evidence(findings)
        return self._evidence_cache[findings_index]


def _find_study_groups(
    study_indices: NDArray[np.intp], group_ids: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Return a mask of shape (pairs, groups), True where a group has a pair of the same study."""
    batch_study_indices = pd.factorize(study_indices)[0]
    has_group = np.zeros((batch_study_indices.max() + 1, group_ids.max() + 1), bool)
    has_group[batch_study_indices, group_ids] = study_indices >= 0
    return has_group[batch_study_indices]
