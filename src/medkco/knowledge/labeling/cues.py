"""Detection of the phrases that negate a finding, make it uncertain or limit such an effect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, NamedTuple

from medkco.knowledge.labeling import lexicon
from medkco.knowledge.labeling.lexicon import CueType
from medkco.knowledge.labeling.terms import Mention

type _Direction = Literal["forward", "backward", "both"]

_PHRASE_END_TOKENS = lexicon.PREPOSITIONS | {
    *(",", ";", ")", "and", "or", "but", "with", "however", "although", "though"),
    *("here", "now", "today", "bilaterally", "clinically", "compared", "than", "following"),
}


class Cue(NamedTuple):
    """An occurrence of a cue phrase in a sentence.

    Attributes:
        start: Index of its first token.
        end: Index after its last token.
        type: Its effect.
        is_backward: Whether it applies to the findings before it, instead of those after it.
    """

    start: int
    end: int
    type: CueType
    is_backward: bool = False


@dataclass
class _TrieNode:
    children: dict[str, "_TrieNode"] = field(default_factory=dict)
    value: tuple[CueType, _Direction] | None = None


def find_cues(tokens: Sequence[str], mentions: Sequence[Mention]) -> list[Cue]:
    """Return the cues of a tokenized sentence, in order. No cue overlaps another."""
    masked_tokens = list(tokens)
    for mention in mentions:
        start = mention.start + (tokens[mention.start] in lexicon.NEGATING_WORDS)
        masked_tokens[start : mention.end] = "*" * (mention.end - start)
    cues: list[Cue] = []
    for start, token in enumerate(masked_tokens):
        if token in _TRIE.children or token == ";":
            is_inside_cue = bool(cues) and start < cues[-1].end
            if not is_inside_cue and (cue := _match_cue(masked_tokens, start)):
                cues.append(cue)
    return cues


def _match_cue(tokens: list[str], start: int) -> Cue | None:
    """Return the longest cue that starts at the index `start`."""
    if tokens[start] == ";":
        return Cue(start, start + 1, CueType.TERMINATOR)
    # The value of a form field: "Effusion: no".
    if tokens[start] in ("no", "negative") and tokens[start + 1 : start + 2] in (
        [],
        [","],
        [";"],
        [")"],
    ):
        return Cue(start, start + 1, CueType.NEGATION, is_backward=True)
    node, value, end = _TRIE, None, start
    for index in range(start, len(tokens)):
        if child := node.children.get(tokens[index]):
            node = child
            if node.value:
                value, end = node.value, index + 1
        elif tokens[index] not in lexicon.SKIPPED_WORDS:
            break
    if value is None:
        return None
    cue_type, direction = value
    is_backward = _is_phrase_end(tokens, end) if direction == "both" else direction == "backward"
    return Cue(start, end, cue_type, is_backward)


def _is_phrase_end(tokens: list[str], index: int) -> bool:
    while index < len(tokens) and tokens[index] in lexicon.SKIPPED_WORDS - {"since"}:
        index += 1
    return index == len(tokens) or tokens[index] in _PHRASE_END_TOKENS


def _build_trie() -> _TrieNode:
    root = _TrieNode()
    tables: dict[_Direction, dict[CueType, str]] = {
        "forward": lexicon.FORWARD_PHRASES,
        "backward": lexicon.BACKWARD_PHRASES,
        "both": lexicon.BIDIRECTIONAL_PHRASES,
    }
    for direction, table in tables.items():
        for cue_type, phrases in table.items():
            for phrase in filter(str.strip, re.split(r"[;\n]", phrases)):
                for words in product(*(slot.split("|") for slot in phrase.split())):
                    node = root
                    for word in filter(None, words):
                        node = node.children.setdefault(word, _TrieNode())
                    node.value = cue_type, direction
    return root


_TRIE = _build_trie()
