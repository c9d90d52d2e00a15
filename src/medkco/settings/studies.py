"""Predefined comparisons. An arm is a recipe name, then comma-separated setting overrides."""

from medkco.errors import InputError
from medkco.settings.recipes import RECIPES

_NO_LABELS, _NO_DESCRIPTIONS = "curriculum.labels=false", "curriculum.descriptions=false"
_SYMMETRIC = "loss.alpha=constant"
_SHUFFLED = f"{_NO_LABELS},{_NO_DESCRIPTIONS}"

STUDIES: dict[str, list[str]] = {
    "recipes": ["baseline", *(recipe for recipe in RECIPES if recipe != "baseline")],
    "parts": ["baseline", f"default,{_SHUFFLED},{_SYMMETRIC}", f"default,{_SHUFFLED}", "default"],
    "components": [
        "baseline",
        "baseline,loss.alpha=linear",
        f"paper,{_NO_DESCRIPTIONS},{_SYMMETRIC}",
        f"paper,{_NO_LABELS},{_SYMMETRIC}",
        f"paper,{_SYMMETRIC}",
        f"paper,{_NO_DESCRIPTIONS}",
        "paper",
    ],
    "alpha": [
        f"paper,{_SYMMETRIC}",
        "paper",
        "paper,loss.alpha=cosine",
        "paper,loss.alpha=exponential",
    ],
    "stages": [
        "paper" if stage_count == 2 else f"paper,curriculum.description_stages={stage_count}"
        for stage_count in (1, 2, 3, 4)
    ],
    "order": ["default,curriculum.order=random", "default", "default,curriculum.order=reversed"],
}


def parse_arm(arm: str) -> dict[str, str]:
    """Convert `arm`, written as RECIPE,KEY=VALUE,..., to settings with dotted keys.

    Raises:
        InputError: If an override has no "=".
    """
    recipe, *overrides = (field.strip() for field in arm.split(","))
    if not all("=" in override for override in overrides):
        raise InputError(f"An arm must have the format RECIPE,KEY=VALUE,..., got '{arm}'.")
    return {"recipe": recipe, **dict(override.split("=", 1) for override in overrides)}
