"""Text generation from labels, for training and for zero-shot classification."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from medkco.knowledge.pack import PLACEHOLDER, Pack

type Polarity = Literal["positive", "negative", "uncertain"]
# A polarity and a label name, such as ("negative", "glaucoma").
type Statement = tuple[Polarity, str]

# Applies separately to a zero-shot ensemble's prompts from the name and from the descriptions.
_MAX_PROMPTS_PER_SOURCE = 6
_DESCRIPTION_PROBABILITY = 0.5


class Findings(NamedTuple):
    """The labels of a row, as canonical names in the pack.

    Attributes:
        positive: Findings that are present.
        negative: Findings that are absent.
        uncertain: Findings that may be present.
    """

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    uncertain: tuple[str, ...] = ()


class SampledText(NamedTuple):
    """A training text generated from labels.

    Attributes:
        text: The text.
        statements: The findings that the text states. Pairs with equal statements are positives
            for each other.
    """

    text: str
    statements: frozenset[Statement]


def sample_text(pack: Pack, findings: Findings, rng: np.random.Generator) -> SampledText:
    """Generate a random training text from the labels of a row.

    In the "report" style, the text states every finding. In the "prompt" style, it states one: a
    positive finding if there is any, else an uncertain one, else a negative one.

    Args:
        pack: Provides the text style, templates and descriptions.
        findings: The row's labels. At least one is required.
        rng: Random number generator.

    Returns:
        The text and its statements.
    """
    # Negative findings are last, so that truncation to the token limit removes them first.
    names_by_polarity: dict[Polarity, tuple[str, ...]] = {
        "positive": findings.positive,
        "uncertain": findings.uncertain,
        "negative": findings.negative,
    }
    if pack.text_style == "report":
        statements = [
            (polarity, name)
            for polarity, names in names_by_polarity.items()
            for name in sorted(names, key=lambda _: rng.random())
        ]
    else:
        polarity = next(polarity for polarity, names in names_by_polarity.items() if names)
        statements = [(polarity, _sample_choice(names_by_polarity[polarity], rng))]
    statements = [_canonicalize_statement(pack, *statement) for statement in statements]
    sentences = [_sample_sentence(pack, *statement, rng) for statement in statements]
    text = _fill_template(_sample_choice(pack.templates, rng), _join_sentences(pack, sentences))
    return SampledText(text, frozenset(statements))


def build_label_prompts(pack: Pack, label: str) -> list[str]:
    """Build the prompt ensemble of a class for zero-shot classification.

    Args:
        pack: Provides the templates and descriptions.
        label: A label name or alias, "no X" for the absence of X, or any other text, which is
            inserted into the templates as written.

    Returns:
        Unique prompts: those built from the name, then those built from the descriptions.
    """
    polarity: Polarity = "positive"
    name = pack.find(label)
    if name is None and (negated_name := parse_negated_label(label)):
        negated_name = pack.find(negated_name) or negated_name
        polarity, name = _canonicalize_statement(pack, "negative", negated_name)
    name = name or label.strip()
    definition = pack.labels.get(name)
    name_sentences = getattr(definition, polarity, ()) or _expand_templates(
        getattr(pack.sentences, polarity), [name]
    )
    descriptions = definition.descriptions if definition and polarity == "positive" else ()
    description_sentences = _expand_templates(pack.sentences.positive, descriptions)
    prompts = []
    for sentences in (name_sentences, description_sentences):
        texts = [_join_sentences(pack, [sentence]) for sentence in sentences]
        prompts += _expand_templates(pack.templates, texts)[:_MAX_PROMPTS_PER_SOURCE]
    return list(dict.fromkeys(prompts))


def build_contrast(pack: Pack, label: str) -> dict[str, float]:
    """Define the log-odds of one finding as a weighted sum of zero-shot logits.

    A finding is compared with the mean of "normal" and its own negation, because a model may have
    been trained on only one of the two. A normal finding is compared with its negation, and "no X"
    is the complement of X.

    Args:
        pack: Provides the aliases.
        label: A label name or alias, or any other text.

    Returns:
        The weight of each logit, by the label to pass to `build_label_prompts`. The weights sum
        to 0, so a logit bias cancels.
    """
    name = pack.find(label) or label.strip()
    if pack.get_label_key(name) == pack.get_label_key("normal"):
        has_negation = name in pack.labels and pack.labels[name].negative
        return {name: 1, f"no {name}" if has_negation else "abnormal": -1}
    if negated_name := parse_negated_label(name):
        return {key: -weight for key, weight in build_contrast(pack, negated_name).items()}
    if name.lower().startswith("normal "):
        return {name: 1, f"no {name}": -1}
    return {name: 1, f"no {name}": -0.5, "normal": -0.5}


def parse_negated_label(label: str) -> str:
    """Return "X" if `label` has the form "no X", and an empty string otherwise."""
    return label[3:].strip() if label.lower().startswith("no ") else ""


def _canonicalize_statement(pack: Pack, polarity: Polarity, name: str) -> Statement:
    """Rewrite a negative statement as a positive one if the pack has the opposite label.

    Negative "X" becomes positive "no X", and negative "no X" becomes positive "X".
    """
    if polarity == "negative":
        opposite_name = parse_negated_label(name) or f"no {name}"
        if opposite_name in pack.labels:
            return "positive", opposite_name
    return polarity, name


def _sample_sentence(pack: Pack, polarity: Polarity, name: str, rng: np.random.Generator) -> str:
    label = pack.labels[name]
    if polarity == "positive" and label.descriptions and rng.random() < _DESCRIPTION_PROBABILITY:
        template = _sample_choice(pack.sentences.positive, rng)
        return _fill_template(template, _sample_choice(label.descriptions, rng))
    if label_sentences := getattr(label, polarity):
        return _sample_choice(label_sentences, rng)
    return _fill_template(_sample_choice(getattr(pack.sentences, polarity), rng), name)


def _join_sentences(pack: Pack, sentences: Sequence[str]) -> str:
    if pack.text_style == "prompt":
        return sentences[0]
    return " ".join(f"{sentence.rstrip('.')}." for sentence in sentences)


def _expand_templates(templates: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Fill every template with every text, ordered so that a short prefix varies in both."""
    return [
        _fill_template(templates[(template_offset + text_index) % len(templates)], text)
        for template_offset in range(len(templates))
        for text_index, text in enumerate(texts)
    ]


def _fill_template(template: str, text: str) -> str:
    # str.format would interpret any other braces in the template.
    return template.replace(PLACEHOLDER, text)


def _sample_choice(choices: Sequence[str], rng: np.random.Generator) -> str:
    # Several times faster than rng.choice or rng.integers.
    return choices[int(rng.random() * len(choices))]
