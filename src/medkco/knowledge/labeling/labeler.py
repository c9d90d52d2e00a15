"""Derivation of a report's positive, negative and uncertain labels from its sentences."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from medkco.knowledge.labeling import lexicon
from medkco.knowledge.labeling.scope import classify_mentions
from medkco.knowledge.labeling.sentences import is_english, split_sentences, tokenize_sentence
from medkco.knowledge.labeling.terms import TermFinder
from medkco.knowledge.normalization import normalize_label
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings, Polarity, Statement, parse_negated_label
from medkco.knowledge.refutation import is_healthy_label

# If sentences disagree, the first polarity applies: a finding may be absent on one side only.
_POLARITY_PRECEDENCE: tuple[Polarity, ...] = ("positive", "uncertain", "negative")
_SENTENCE_CACHE_SIZE = 2**15
_CLAUSE_END_PATTERN = re.compile(r"[,;]| with | (?=without )")


class DerivedLabel(NamedTuple):
    """A label that a report states.

    Attributes:
        name: The canonical name of the label.
        polarity: Whether the finding is present, absent or uncertain.
        sentence: The first sentence that states it with this polarity.
    """

    name: str
    polarity: Polarity
    sentence: str


class ReportLabeler:
    """Labels English reports by rules, from the names and terms in a knowledge pack.

    Args:
        pack: The knowledge pack.
    """

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._normal_label = pack.find("normal")
        self._any_disease_label = pack.find("a disease")
        self._statements_by_term = self._collect_terms()
        self._term_finder = TermFinder(self._statements_by_term)
        self._abnormal_labels = {name for name in pack.labels if not is_healthy_label(pack, name)}
        normal_texts = list(pack.templates)
        if self._normal_label:
            label = pack.labels[self._normal_label]
            normal_texts += [*label.spellings, *label.mentions, *label.positive, *label.uncertain]
        self._examination_words = lexicon.EXAMINATION_WORDS.union(
            *map(tokenize_sentence, normal_texts)
        ) - {"no", "probably", *lexicon.ABNORMALITY_WORDS - {"findings"}}
        # Reports repeat many of their sentences.
        self._label_sentence = lru_cache(_SENTENCE_CACHE_SIZE)(self._find_statements)

    def derive_labels(self, report: str) -> list[DerivedLabel]:
        """Return the labels that `report` states, sorted by name. Empty if it is not English."""
        if not is_english(report):
            return []
        sentences: dict[Statement, str] = {}
        for sentence in split_sentences(report):
            for statement in self._label_sentence(sentence):
                sentences.setdefault(statement, sentence)
        polarities: dict[str, Polarity] = {}
        for polarity, name in sorted(sentences, key=lambda key: _POLARITY_PRECEDENCE.index(key[0])):
            polarities.setdefault(name, polarity)
        contradicted = self._find_contradicted_labels(polarities)
        return [
            DerivedLabel(name, polarity, sentences[polarity, name])
            for name, polarity in sorted(polarities.items())
            if name not in contradicted
        ]

    def derive_findings(self, report: str) -> Findings:
        """Return the names from `derive_labels`, grouped by polarity."""
        labels = self.derive_labels(report)
        return Findings(
            *(
                tuple(label.name for label in labels if label.polarity == polarity)
                for polarity in Findings._fields
            )
        )

    def _collect_terms(self) -> dict[str, list[Statement]]:
        """Return what each term states where it is affirmed. An unrelated term states nothing."""
        statements: dict[str, list[Statement]] = defaultdict(list)
        for name in self._pack.labels:
            if name not in (self._normal_label, self._any_disease_label):
                for term, statement in _iterate_terms(self._pack, name):
                    statements[term].append(statement)
        for label in self._pack.labels.values():
            for term in label.unrelated_terms:
                statements.setdefault(term, [])
        return dict(statements)

    def _find_statements(self, sentence: str) -> tuple[Statement, ...]:
        tokens = tokenize_sentence(sentence)
        statements = self._find_summary_statements(tokens)
        if mentions := self._term_finder.find_mentions(tokens):
            polarities = classify_mentions(tokens, mentions)
            for mention, polarity in zip(mentions, polarities, strict=True):
                for term_polarity, name in self._statements_by_term[mention.term]:
                    if polarity == "positive":
                        statements.append((term_polarity, name))
                    elif polarity and term_polarity != "negative":
                        statements.append((polarity, name))
        return tuple(statements)

    def _find_summary_statements(self, tokens: list[str]) -> list[Statement]:
        """Find statements about the whole image, such as "normal study" or "no acute disease"."""
        statements: list[Statement] = []
        for clause in _CLAUSE_END_PATTERN.split(" ".join(tokens)):
            heading, _, text = clause.rpartition(":")
            all_words = text.split()
            words = {word for word in all_words if not word.isdigit()}
            is_normal = not lexicon.NORMAL_WORDS.isdisjoint(words)
            is_abnormal = "abnormal" in words or not lexicon.ABNORMALITY_WORDS.isdisjoint(words)
            is_negated = not words.isdisjoint(("no", "without"))
            other_words = words - lexicon.NORMAL_WORDS - lexicon.ABNORMALITY_WORDS
            if not self._examination_words.issuperset(other_words - {"no", "without"}):
                continue
            # After a heading, as in "Bones: normal", the clause describes only that structure.
            if not self._examination_words.issuperset(heading.split()):
                continue
            if (is_abnormal if is_negated else is_normal) and self._normal_label:
                # A lone "negative" or "clear" may be the end of another statement.
                if len(all_words) > 1 or len(tokens) == 1:
                    statements.append(("positive", self._normal_label))
            elif self._any_disease_label and not is_negated and words & {"abnormal", "disease"}:
                statements.append(("positive", self._any_disease_label))
        return statements

    def _find_contradicted_labels(self, polarities: dict[str, Polarity]) -> set[str | None]:
        """Return the negative labels that have a reported subtype, and "normal" if abnormal."""
        reported_names = [name for name, polarity in polarities.items() if polarity != "negative"]
        contradicted: set[str | None] = {
            ancestor
            for name in reported_names
            for ancestor in self._pack.ancestors_by_label[name]
            if polarities.get(ancestor) == "negative"
        }
        if not self._abnormal_labels.isdisjoint(reported_names):
            contradicted.add(self._normal_label)
        return contradicted


def _iterate_terms(pack: Pack, name: str) -> Iterator[tuple[str, Statement]]:
    """Yield each term of the label `name`, with a statement that it makes."""
    label = pack.labels[name]
    aliases = (name, *label.spellings)
    if negated_name := pack.find(parse_negated_label(name)):
        # "no X" is found as a negation of X, whose scope may include further findings.
        for alias in aliases:
            if not pack.find(parse_negated_label(alias)):
                yield alias, ("negative", negated_name)
        return
    unrelated_keys = set(map(normalize_label, label.unrelated_terms))
    mentions = [
        term
        for term in label.mentions
        if normalize_label(term) not in unrelated_keys and not pack.find(term)
    ]
    suspected_name = name.startswith("suspected ") and pack.find(name.partition(" ")[2])
    for term in (*aliases, *mentions):
        yield term, ("positive", name)
        if suspected_name:
            yield term, ("uncertain", suspected_name)
    for term in label.absence_terms:
        yield term, ("negative", name)
