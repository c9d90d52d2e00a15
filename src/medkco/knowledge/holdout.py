"""Exclusion of diseases from training, so that evaluation on them is zero-shot."""

from collections.abc import Sequence

from medkco.errors import InputError, format_suggestion
from medkco.knowledge.normalization import MentionMatcher
from medkco.knowledge.pack import Label, Pack


class HoldOut:
    """The labels and terms to exclude from training in order to hold out some diseases.

    The held-out labels are the requested labels, their subtypes and, transitively, every label
    whose name mentions one of them.

    Args:
        pack: The knowledge pack.
        names: Names or aliases of the labels to hold out. If the pack has no labels, these are
            terms to search for in captions.

    Attributes:
        pack: The pack to train with: a copy in which the remaining labels have no description or
            sentence that mentions a held-out label.
        remaining_labels: Names of the labels that are not held out.

    Raises:
        InputError: If a name is empty, or the pack has labels and none matches the name.
    """

    def __init__(self, pack: Pack, names: Sequence[str]) -> None:
        if not all(name.strip() for name in names):
            raise InputError(f"Cannot hold out an empty name, got {list(names)!r}.")
        if pack.labels:
            requested_labels = _resolve_names(pack, names)
            labels_with_subtypes = {
                name
                for name, ancestors in pack.ancestors_by_label.items()
                if ancestors & requested_labels
            }
            self._held_out_labels = _add_mentioning_labels(pack, labels_with_subtypes)
            self._matcher = _build_matcher(pack, self._held_out_labels)
        else:
            self._held_out_labels = set()
            self._matcher = MentionMatcher(names)
        labels = {
            name: label if self.covers_label(name) else self._filter_texts(label)
            for name, label in pack.labels.items()
        }
        self.pack = pack.model_copy(update={"labels": labels})
        self.remaining_labels = [name for name in labels if not self.covers_label(name)]

    def covers_label(self, label: str) -> bool:
        """Return True if the label with the canonical name `label` is held out."""
        return label in self._held_out_labels

    def is_mentioned_in(self, text: str) -> bool:
        """Return True if `text` contains a name, alias or `mentions` term of a held-out label."""
        return self._matcher.matches_text(text)

    def _filter_texts(self, label: Label) -> Label:
        """Return a copy of `label` without the texts that mention a held-out label."""
        filtered_texts = {
            field: tuple(text for text in getattr(label, field) if not self.is_mentioned_in(text))
            for field in ("descriptions", "positive", "negative", "uncertain")
        }
        return label.model_copy(update=filtered_texts)


def _resolve_names(pack: Pack, names: Sequence[str]) -> set[str]:
    canonical_names = set()
    for name in names:
        if (canonical_name := pack.find(name)) is None:
            raise InputError(
                f"Cannot hold out '{name}': the pack '{pack.name}' has no such label."
                + format_suggestion(name.lower(), pack.labels)
            )
        canonical_names.add(canonical_name)
    return canonical_names


def _add_mentioning_labels(pack: Pack, names: set[str]) -> set[str]:
    """Return `names` and, transitively, every label whose name mentions one of them."""
    mentioning_labels = set(filter(_build_matcher(pack, names).matches_text, pack.labels))
    if mentioning_labels <= names:
        return names
    return _add_mentioning_labels(pack, names | mentioning_labels)


def _build_matcher(pack: Pack, names: set[str]) -> MentionMatcher:
    return MentionMatcher(
        term
        for name in names
        for term in (name, *pack.labels[name].spellings, *pack.labels[name].mentions)
    )
