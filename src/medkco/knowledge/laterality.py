"""Detection of left/right references in a text, which a horizontal flip would invalidate."""

import re
from functools import lru_cache

# Ambiguous abbreviations match: a false positive only disables the flip for one image.
_LATERALITY_PATTERN = re.compile(
    r"""
    \b(?:
        (?i:
            (?:left|right)(?:sided?|wards?|most|eye)? | [lr]t | [lr]hs
            | o\.?[ds] | dexter | dextra | sinister | sinistra          # eyes
            | r[uml][lz] | l[uml][lz] | lingular? | [lr][ul]q           # lobes, zones, quadrants
            | [lr](?:ij|mca|ica)                                        # vessels
            | (?:dextro|la?evo)-?(?:cardi|conv|curv|pos|rot|scol|vers)[a-z]* | dextro | la?evo
            | situs
        )
        | [LR][AEV] | LAD | RCA                                         # eyes and heart
        # A single L or R, except in "2 L", "mg/L", "L-spine", "L 4" or "r/o".
        | (?<!\d\ )(?<![/'])(?i:[lr](?![-\ ]?(?:\d|spine)|/o))
    )\b
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=2**16)
def mentions_laterality(text: str) -> bool:
    """Return True if the English `text` specifies left or right, in full or abbreviated."""
    return _LATERALITY_PATTERN.search(text.replace("_", " ")) is not None
