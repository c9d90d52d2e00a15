"""The English words and phrases that the labeling rules use. None is specific to a modality."""

from enum import Enum, auto


class CueType(Enum):
    """The effect of a phrase on the findings near it."""

    NEGATION = auto()
    UNCERTAINTY = auto()
    # An uncertain interpretation of a sign. It is negative if the sign is: "no opacity to suggest".
    INFERENCE = auto()
    # The finding belongs to the past, to another person or to a request, not to the image.
    HISTORY = auto()
    # The following findings exist despite the negation: "no change in".
    PERSISTENCE = auto()
    # The following noun phrase exists even under a negation: "no cavity within the".
    LOCATION = auto()
    # Both neighbors are uncertain: "atelectasis versus pneumonia".
    ALTERNATIVE = auto()
    # Ends a negation, but not an uncertainty: "possibly due to".
    CAUSE = auto()
    # Ends a clause.
    TERMINATOR = auto()
    # Contains a cue, but has no effect: "partially resolved".
    NEUTRAL = auto()


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SEEN = (
    "seen|identified|present|visible|visualized|evident|appreciated|demonstrated|detected|noted"
    "|observed|apparent|found|shown|confirmed|discernible|detectable|appreciable|suspected"
)
_PARTIALLY = "partially|partly|nearly|almost|largely|mostly|incompletely|not|near"
_CHANGE = "change|changes|increase|decrease|improvement|worsening|progression|growth|reduction"

# A phrase is a sequence of words. "a|b" matches either word, and a trailing "|" makes it optional.
# `SKIPPED_WORDS` may occur between its words. The longest match takes precedence.

# These apply to the rest of the clause.
FORWARD_PHRASES = {
    CueType.NEGATION: """
        no|not|without|nor|neither|never|denies|denied|deny|denying|lacks|lacking; w / o
        negative|neg|ve for; free|clear|devoid|absence|lack of; rather than; instead of
        resolution|removal|clearing|clearance|disappearance of; ruled out for
        fails|failed|fail to; nothing to; rules out; excludes; argues|argue|evidence against
        no|without history|hx of; no|without h / o; unremarkable for; no suspicion|concern of|for
        no|not|without suggestion of; not suggest|suggestive|suspicious|concerning
        inconsistent with; not|never had|have|has; no longer; free from
        cannot see|identify|detect|find|appreciate
    """,
    CueType.UNCERTAINTY: """
        may|might|could|maybe|perhaps|possibly|presumably|presumed|poss|query
        suspect|question|questionably|potential|potentially|presumptive|consider|favor|favors
        favoring|favour|favours|favouring|differential|ddx|considerations|possibilities|either
        whether|equivocally|suspicion|possibility; can represent|reflect|indicate
        cannot exclude; can|ca|could|does|do|did|would not exclude; rule out; r / o; to exclude
        cannot rule out; can|ca|could|does|do|did|would not rule out; concern for
        can be seen in|with
        not possible|able to exclude; not possible|able to rule out; thought|felt|believed to
        favored|favoured as|to; correlate|correlation clinically| for
        whether|possibly|perhaps there is|are; indeterminate|equivocal for
        not sure|certain|clear if|whether; uncertain|unclear if
    """,
    CueType.INFERENCE: """
        suggest|suggests|suggesting|suggestive|suggestion; suspicious|concerning|worrisome for|of
    """,
    CueType.HISTORY: """
        history|hx|if|should|unless|indication|prophylaxis|prevent; h / o; risk of|for; in case of
        evaluate|evaluation|assess|assessment|screen|screening|monitor|monitoring|watch for
        check|look|workup|referred|return|surveillance for; to evaluate|assess|detect|identify|avoid
        insensitive|sensitive|sensitivity for; mother|father|sister|brother|sibling has|had|with
        if|unless there is|are; patient|he|she had; previously treated for; detection|exclusion of
    """,
    CueType.PERSISTENCE: f"""
        no|without|not {_CHANGE} in|of|to; no|without evidence of {_CHANGE} in|of
        no|not|without resolution|clearing of; partial|incomplete|near|nearly|almost resolution of
        partial|incomplete|near|nearly|almost clearing of; not only
        ensure|document|confirm|assess|for resolution|clearing of
    """,
    CueType.LOCATION: """
        within|around|surrounding|in|from|near the|this|these; adjacent to; associated with the
    """,
    CueType.ALTERNATIVE: "versus|vs|alternatively; is|are| favored|favoured over",
    CueType.CAUSE: """
        due|secondary|related|attributable|owing to; because of; caused by
        cause|source|etiology of|for
    """,
    CueType.TERMINATOR: """
        but|however|although|though|except|whereas|while|which|who|yet|despite|besides|with|plus
        after|following|since|post|otherwise|because|only|just|given|now; apart|aside from
        other than; s / p; w /; there is|are|was|were|has|have|remains|remain|persists; as well as
        in addition to; positive for; in the setting|context|presence of
    """,
    CueType.NEUTRAL: f"""
        no|without {_CHANGE}; not changed|increased|decreased|improved|worsened|progressed|grown
        {_PARTIALLY} resolved|resorbed|reabsorbed|cleared|removed
        not yet resolved|cleared; gram negative
        not {_SEEN} previously|before; not previously {_SEEN}; without difficulty|doubt|question
        not {_SEEN} on|in|at the| prior|previous|comparison|earlier|last|lateral|frontal; no doubt
        not well|as|fully {_SEEN}|evaluated|assessed|characterized
        consistent|compatible|keeping with; the following
        no comparison|comparisons|priors; no prior|previous study|studies|exam|exams|film|films
        c / w; associated with; or without; with and|or without
        as|if any; in may; if not; + ve for
    """,
}

# These apply to the preceding part of the clause.
BACKWARD_PHRASES = {
    CueType.NEGATION: f"""
        not {_SEEN}; no longer {_SEEN}; ruled out; is|are|was|were|has|have excluded
        is|are|was|were|has|have removed|cleared|gone|withdrawn|disappeared|denied; not a feature
        not recurred|developed; not a concern; cannot seen|identified|detected|visualized
    """,
    CueType.PERSISTENCE: "is|was|remains|appears only| incomplete|partial; is|was not complete",
    CueType.HISTORY: "in the past; in childhood",
    CueType.UNCERTAINTY: f"""
        cannot excluded; can|ca|could| not excluded; cannot ruled out; can|ca|could| not ruled out
        may|might|could|possibly|likely|questionably {_SEEN}|considered|exist|coexist
        should|must|to excluded|considered; should|must|to ruled out; difficult|hard to exclude
        is|are|remains|would a| consideration|considerations|possibility|concern
        is|are|remains|remain in|on the differential; is|are|was|were suggested|considered|uncertain
        may|might|could|can|would have|give|produce|cause this|a| similar|same| appearance
        cannot confirmed|assessed|determined; can|ca|could not confirmed|assessed|determined
    """,
}

# These apply forward if a noun phrase follows ("possible edema"), else backward ("edema is
# possible").
BIDIRECTIONAL_PHRASES = {
    CueType.NEGATION: "absent|resolved|resorbed|reabsorbed|none|nil",
    CueType.UNCERTAINTY: """
        possible|likely|unlikely|suspected|questionable|questioned|equivocal|doubtful
        favored|favoured|?; not likely; difficult|hard|unable|impossible to exclude
        difficult|hard|unable|impossible to rule out
    """,
}

SKIPPED_WORDS = _split_words("""
    be been being also again still entirely completely complete totally definitely definitively
    confidently reliably clearly convincingly currently significant significantly substantial
    substantially appreciable appreciably interval further since now essentially fully most more
    less very safely effectively radiographically absolutely
""")
COPULAS = _split_words("""
    is are was were appear appears appeared remain remains look looks seem seems has have
""")
VERBS = COPULAS | _split_words("""
    persist persists shows show demonstrates demonstrate reveals reveal measures measure projects
    terminates ends overlies represents reflects lies had reports reported complains complained
    presents presented admits developed underwent showed revealed
""")
# A term that starts with one of these also negates the findings that follow it.
NEGATING_WORDS = _split_words("no without")
PRONOUNS = _split_words("it this they he she we patient")
# After a negated item, these start a statement of presence: "no effusion, stable cardiomegaly".
AFFIRMING_WORDS = _split_words("""
    a an the this these there some several multiple few scattered numerous two three
    small tiny trace minimal slight mild moderate severe marked large extensive diffuse patchy
    mildly moderately severely markedly slightly left right bilateral bibasilar bibasal basilar
    stable unchanged persistent persisting continued residual known old chronic healed new
    improved improving worsening worsened increased increasing decreased decreasing resolving
    probable probably definite development again still normal unremarkable clear
""")
# A clause that ends with one of these has a predicate even without a verb: "cardiomegaly stable".
PREDICATE_WORDS = _split_words("""
    stable unchanged persists persist improved improving worse worsened larger smaller increased
    decreased enlarged normal unremarkable clear again yes
""")
PREPOSITIONS = _split_words("in on at within by given since as of for over after throughout")
# A sentence cannot end with one of these.
OPEN_ENDED_WORDS = (
    COPULAS | PREPOSITIONS | _split_words("no not without with or and nor a an the to be")
)
# These may separate the two parts of a term: "the heart is not significantly enlarged".
LINKING_WORDS = (
    COPULAS
    | SKIPPED_WORDS
    | _split_words("""
        of in at within involving the a an both left right bilateral to not no longer may might
        could possibly probably likely size sized contour contours silhouette silhouettes shadow
        mild moderate severe slight marked borderline stable unchanged upper lower limit limits
        top overall somewhat otherwise : xxxx
    """)
)

NORMAL_WORDS = _split_words("normal unremarkable negative healthy clear wnl nad")
ABNORMALITY_WORDS = _split_words("""
    abnormality abnormalities disease diseases finding findings process processes pathology
""")
# With the words of a pack's templates, these make up a statement about the whole image.
EXAMINATION_WORDS = (
    COPULAS
    | SKIPPED_WORDS
    | _split_words("""
        a an the this there of for in on and or within limits age both left right bilaterally
        exam examination study scan image images imaging film films view views radiograph
        radiographs radiographic radiography photograph photo appearance appearing findings
        acute active evidence evident visible seen identified detected noted demonstrated found
        eye eyes abnormal definite obvious apparent gross grossly overall stable unchanged xxxx
    """)
)

ENGLISH_WORDS = _split_words("""
    the is are was were and or with without of there not seen right left normal
""")
# Function words of German, Dutch, French, Spanish, Portuguese, Italian, the Scandinavian
# languages, Polish, Turkish and Indonesian.
FOREIGN_WORDS = _split_words("""
    kein keine keinen keiner ohne nicht und mit der das ist rechts links geen zonder niet het een
    pas sans aucun aucune avec les des une est droite gauche sin hay con del los las una que
    derecho derecha izquierdo izquierda sem não com uma há direita esquerda senza nessun nessuna
    della destra sinistra ingen inga utan uden ikke och bez nie yok tidak tanpa dan
    ausencia ausência assenza observa evidencia signos sinais signes segni
""")
