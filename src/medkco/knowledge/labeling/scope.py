"""The scope of cues: which findings of a sentence are absent, uncertain or not about the image.

A sentence is divided into clauses, and a cue applies within its clause. A comma or "and" ends a
clause unless it continues a list, as in "no effusion, edema or pneumothorax".
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from medkco.knowledge.labeling import lexicon
from medkco.knowledge.labeling.cues import Cue, find_cues
from medkco.knowledge.labeling.lexicon import CueType
from medkco.knowledge.labeling.terms import Mention
from medkco.knowledge.prompts import Polarity

_SEPARATORS = frozenset([",", "and", "&"])
_DISJUNCTIONS = frozenset(["or", "nor"])
_NOUN_PHRASE_ENDS = _DISJUNCTIONS | {",", "to"}
_SUBJECTLESS_WORDS = lexicon.OPEN_ENDED_WORDS | lexicon.SKIPPED_WORDS | lexicon.PRONOUNS | {"("}
_MODIFIER_PAIR_WORDS = frozenset(["without", "two", "three", "more", "less", ","])
# In "atelectasis or early pneumonia", the number of tokens from "or" to a mention.
_MAX_ALTERNATIVE_DISTANCE = 3
# In "negative for the following:", the number of tokens from the cue to the colon.
_MAX_LIST_HEADING_LENGTH = 2


class _Segment(NamedTuple):
    """The tokens between two separators or terminators.

    Attributes:
        start: Index of the first token.
        end: Index after the last token.
        separator: The preceding separator, or "" at the start of a sentence or after a terminator.
        cues: The cues inside the segment.
    """

    start: int
    end: int
    separator: str
    cues: list[Cue]


def classify_mentions(tokens: Sequence[str], mentions: Sequence[Mention]) -> list[Polarity | None]:
    """Determine what a sentence states about each of its mentions.

    Args:
        tokens: The result of `tokenize_sentence`.
        mentions: The mentions in `tokens`, in order.

    Returns:
        The polarity of each mention, or None if it is historical or hypothetical.
    """
    cues = find_cues(tokens, mentions)
    # The polarity that a mention would have at each token.
    polarities: list[Polarity | None] = ["positive"] * len(tokens)
    mention_starts = [mention.start for mention in mentions]
    subject = range(0)
    for clause in _group_clauses(tokens, list(_split_segments(tokens, cues, mentions))):
        start, end = clause[0].start, clause[-1].end
        clause_cues = [cue for segment in clause for cue in segment.cues]
        _apply_forward_cues(tokens, range(start, end), clause_cues, polarities)
        for cue in clause_cues:
            if cue.is_backward:
                # In "the effusion was small but has resolved", the subject is in an earlier clause.
                if not _SUBJECTLESS_WORDS.issuperset(tokens[start : cue.start]):
                    subject = range(start, cue.start)
                _apply_backward_cue(cue, subject, polarities)
                start, subject = cue.end, range(0)
        if bisect_left(mention_starts, start) < bisect_left(mention_starts, end):
            subject = range(start, end)
    # In "no change in the effusion or edema", "or" does not introduce an alternative.
    has_alternatives = all(cue.type is not CueType.PERSISTENCE for cue in cues)
    return [_refine_polarity(tokens, mention, polarities, has_alternatives) for mention in mentions]


def _split_segments(
    tokens: Sequence[str], cues: list[Cue], mentions: Sequence[Mention]
) -> Iterator[_Segment]:
    cue_by_start = {cue.start: cue for cue in cues}
    spans: list[Cue | Mention] = [*cues, *mentions]
    protected = {index for span in spans for index in range(span.start, span.end)}
    start, separator = 0, ""
    segment_cues: list[Cue] = []
    for index, token in enumerate(tokens):
        cue = cue_by_start.get(index)
        if cue and cue.type is CueType.TERMINATOR:
            yield _Segment(start, index, separator, segment_cues)
            start, separator, segment_cues = cue.end, "", []
        elif cue:
            segment_cues.append(cue)
        elif token in _SEPARATORS and index not in protected:
            if index > start:
                yield _Segment(start, index, separator, segment_cues)
                separator, segment_cues = token, []
            elif separator:
                separator = token
            start = index + 1
    yield _Segment(start, len(tokens), separator, segment_cues)


def _group_clauses(tokens: Sequence[str], segments: list[_Segment]) -> Iterator[list[_Segment]]:
    # Whether each segment is an item of a list whose last item follows "or", and "or" or "and".
    is_in_disjunction, is_in_list = [False] * len(segments), [False] * len(segments)
    for index in reversed(range(len(segments))):
        segment = segments[index]
        if _starts_statement(tokens, segment):
            continue
        if not _DISJUNCTIONS.isdisjoint(tokens[segment.start : segment.end]):
            is_in_disjunction[index] = is_in_list[index] = True
        elif index + 1 < len(segments) and not _has_predicate(tokens, segment):
            next_separator = segments[index + 1].separator
            is_in_disjunction[index] = bool(next_separator) and is_in_disjunction[index + 1]
            is_in_list[index] = bool(next_separator) and is_in_list[index + 1]
        is_in_list[index] |= segment.separator not in ("", ",")

    clause = segments[:1]
    for index, segment in enumerate(segments[1:], start=1):
        if _starts_statement(tokens, segment) or _is_complete(tokens, clause[-1], segment):
            is_continued = False
        elif is_in_disjunction[index]:
            is_continued = True
        else:
            is_continued = _continues_list(tokens, clause, segment, is_in_list[index])
        if not is_continued:
            yield clause
            clause = []
        clause.append(segment)
    yield clause


def _starts_statement(tokens: Sequence[str], segment: _Segment) -> bool:
    """Return whether `segment` follows a terminator, or has its own subject, verb or cue."""
    words = tokens[segment.start : segment.end]
    if not segment.separator or not words or ":" in words:
        return True
    if words[0] in lexicon.PRONOUNS or words[0] in lexicon.VERBS:
        return True
    return any(
        cue.type in (CueType.NEGATION, CueType.UNCERTAINTY, CueType.HISTORY)
        and not cue.is_backward
        and tokens[cue.start] != "nor"
        and _DISJUNCTIONS.isdisjoint(tokens[segment.start : cue.start])
        for cue in segment.cues
    )


def _has_predicate(tokens: Sequence[str], segment: _Segment) -> bool:
    words = tokens[segment.start : segment.end]
    return (
        not lexicon.VERBS.isdisjoint(words)
        or not lexicon.PREDICATE_WORDS.isdisjoint(words[-1:])
        or any(cue.is_backward for cue in segment.cues)
    )


def _is_complete(tokens: Sequence[str], segment: _Segment, next_segment: _Segment) -> bool:
    """Return whether `segment` ends a statement, so that `next_segment` is not in its list."""
    if not _has_predicate(tokens, segment):
        return False
    forward_cues = [cue for cue in segment.cues if not cue.is_backward]
    if not forward_cues:
        return True
    # The verb precedes a list in "the film shows no edema, ...", but not in "no edema is seen".
    remainder = segment._replace(start=forward_cues[-1].end + 1)
    has_disjunction = tokens[next_segment.start : next_segment.start + 1] == ["or"]
    return _has_predicate(tokens, remainder) and not has_disjunction


def _continues_list(
    tokens: Sequence[str], clause: list[_Segment], segment: _Segment, is_in_list: bool
) -> bool:
    """Return whether `segment`, which no "or" connects to `clause`, is an item of its list."""
    words = tokens[segment.start : segment.end]
    # A list has no further items after "or".
    if len(clause) > 1 and not _DISJUNCTIONS.isdisjoint(tokens[clause[-1].start : clause[-1].end]):
        has_predicate = _has_predicate(tokens, segment) or words[-1] in ("present", "noted")
        return segment.separator == "," and not (
            words[0] in lexicon.AFFIRMING_WORDS or has_predicate
        )
    has_plural_verb = not {"are", "were", "have"}.isdisjoint(words)
    is_pair = len(clause) == 1 and segment.separator != ","
    is_negated = any(cue.type is CueType.NEGATION for cue in clause[0].cues)
    if any(cue.is_backward for cue in segment.cues):
        # "Effusion and edema have resolved", but not "small effusion, edema has resolved".
        has_singular_verb = not {"is", "was", "has"}.isdisjoint(words)
        is_qualified = tokens[clause[0].start] in lexicon.AFFIRMING_WORDS - {"the"}
        is_conjunct = segment.separator != "," and not (has_singular_verb or is_qualified)
        return is_conjunct or (has_plural_verb and (segment.separator != "," or len(clause) > 1))
    if words[0] in lexicon.AFFIRMING_WORDS and (is_negated or not is_in_list or is_pair):
        return False
    if not lexicon.PREDICATE_WORDS.isdisjoint(words[1:]):
        return False
    if _has_predicate(tokens, segment):
        return len(clause) > 1 or (has_plural_verb and segment.separator != ",")
    return True


def _apply_forward_cues(
    tokens: Sequence[str], clause: range, cues: list[Cue], polarities: list[Polarity | None]
) -> None:
    polarity: Polarity | None = "positive"
    forward_cues = [cue for cue in cues if not cue.is_backward and cue.type is not CueType.NEUTRAL]
    scope_ends = [*(cue.start for cue in forward_cues[1:]), clause.stop]
    previous_end = clause.start
    for cue, scope_end in zip(forward_cues, scope_ends, strict=False):
        if cue.type is CueType.ALTERNATIVE:
            _apply_backward_cue(cue, _find_alternative(tokens, previous_end, cue), polarities)
        outer_polarity, polarity = polarity, _update_polarity(polarity, cue, tokens)
        scope = range(cue.end, scope_end)
        polarities[scope.start : scope.stop] = [polarity] * len(scope)
        if cue.type is CueType.LOCATION and polarity == "negative":
            # "No cavity in the mass or effusion": the negation resumes after the noun phrase.
            for index in takewhile(lambda index: tokens[index] not in _NOUN_PHRASE_ENDS, scope):
                polarities[index] = "positive"
        if (override := _find_scope_override(tokens, cue, scope, outer_polarity)) is not None:
            index, polarity = override
            polarities[index : scope.stop] = [polarity] * (scope.stop - index)
        previous_end = cue.end


def _find_scope_override(
    tokens: Sequence[str], cue: Cue, scope: range, outer_polarity: Polarity | None
) -> tuple[int, Polarity | None] | None:
    """Return the index at which the effect of `cue` ends early, and the polarity from there."""
    depth = 0
    for index in scope:
        depth += (tokens[index] == "(") - (tokens[index] == ")")
        # The end of the parentheses around the cue, or the next field of a form.
        if depth < 0 or (tokens[index] == ":" and index > scope.start + _MAX_LIST_HEADING_LENGTH):
            return index, outer_polarity
        # "No change in the effusion or new edema".
        if cue.type is CueType.PERSISTENCE and tokens[index - 1 : index + 1] == ["or", "new"]:
            return index, "negative"
    return None


def _update_polarity(polarity: Polarity | None, cue: Cue, tokens: Sequence[str]) -> Polarity | None:
    """Return the polarity after the forward `cue`, given the `polarity` before it."""
    match cue.type:
        case CueType.NEGATION:
            # "May not be visible" and "if there is no" state no absence.
            is_modal = tokens[cue.start] == "not" and polarity == "uncertain"
            return polarity if is_modal else "negative"
        case CueType.HISTORY:
            return "negative" if polarity == "negative" else None
        case CueType.CAUSE:
            return "positive" if polarity == "negative" else polarity
        case CueType.UNCERTAINTY if polarity == "negative":
            # A main verb ends the scope of "without": "opacity without cavity may be pneumonia".
            is_verb = tokens[cue.start] in ("may", "might", "could", "likely", "cannot", "can")
            return "uncertain" if is_verb and tokens[cue.start - 1] != "that" else polarity
        case CueType.UNCERTAINTY | CueType.INFERENCE | CueType.ALTERNATIVE:
            return "uncertain" if polarity == "positive" else polarity
        case CueType.LOCATION if polarity != "uncertain":
            return polarity
        case _:
            return "positive"


def _find_alternative(tokens: Sequence[str], min_start: int, cue: Cue) -> range:
    """Return the indices of the noun phrase before "versus"."""
    start = cue.start
    while start > max(min_start, cue.start - _MAX_ALTERNATIVE_DISTANCE):
        if tokens[start - 1] in lexicon.OPEN_ENDED_WORDS or tokens[start - 1] == ",":
            break
        start -= 1
    return range(start, cue.start)


def _apply_backward_cue(cue: Cue, scope: range, polarities: list[Polarity | None]) -> None:
    for index in scope:
        if cue.type is CueType.NEGATION:
            polarities[index] = "negative"
        elif cue.type is CueType.PERSISTENCE:
            polarities[index] = "positive"
        elif polarities[index] == "positive":
            polarities[index] = None if cue.type is CueType.HISTORY else "uncertain"


def _is_past_event(previous_tokens: Sequence[str]) -> bool:
    """Return True before "previous pneumonia", but not in "compared to prior edema is worse"."""
    match previous_tokens:
        case [*_, "the" | "to" | "than" | "since", _]:
            return False
        case [*_, "previous" | "prior" | "past"]:
            return True
    return False


def _refine_polarity(
    tokens: Sequence[str],
    mention: Mention,
    polarities: list[Polarity | None],
    has_alternatives: bool,
) -> Polarity | None:
    """Return the polarity of `mention`, given the tokens that are adjacent to it."""
    polarity = polarities[mention.start]
    previous_tokens = tokens[max(0, mention.start - _MAX_ALTERNATIVE_DISTANCE) : mention.start]
    next_tokens = tokens[mention.end : mention.end + 3]
    if previous_tokens[-1:] == ["non"]:
        return None
    if polarity != "positive" or tokens[mention.start] in lexicon.NEGATING_WORDS:
        return polarity
    if _is_past_event(previous_tokens):
        return None
    if next_tokens[:1] == ["free"] and next_tokens[1:2] != ["of"]:
        return "negative"
    # A heading takes the polarity of its text: "Pneumothorax: no evidence of pneumothorax".
    if next_tokens[:1] == [":"] and len(next_tokens) == 3 and mention.start == 0:
        return polarities[mention.end + 2]
    # "With or without" and "two or three" join modifiers, not findings.
    follows_or = "or" in previous_tokens and _MODIFIER_PAIR_WORDS.isdisjoint(previous_tokens)
    precedes_or = next_tokens[:1] == ["or"] or next_tokens == ["and", "/", "or"]
    return "uncertain" if has_alternatives and (follows_or or precedes_or) else polarity
