"""Options of the commands that plan or run training."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from medkco.cli.options import parse_assignments
from medkco.errors import InputError

Preset = Annotated[
    str | None,
    Option(
        help="Model preset: cpu, gpu, base (the architecture of the paper) or small. Defaults to "
        "cpu or gpu by the device, and to base with --recipe paper."
    ),
]
Framework = Annotated[
    str | None,
    Option(
        help="Image-text similarity: clip (global embeddings) or filip (patches and tokens). "
        "Defaults to clip."
    ),
]
Recipe = Annotated[
    str | None, Option(help="Training recipe: default, paper, baseline, cl-log or cl-logit.")
]
Steps = Annotated[
    int | None,
    Option(help="Number of optimizer steps. By default, it depends on the number of rows."),
]
Seed = Annotated[int | None, Option(help="Random seed for the row order and all other sampling.")]
HoldOut = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL",
        help="Exclude the training and validation images that have this label or whose caption "
        "mentions it. Repeatable.",
    ),
]
DropLeaks = Annotated[
    bool,
    Option(
        "--drop-leaks",
        help="Exclude training rows whose image or patient is also in the val or test split.",
    ),
]
Config = Annotated[Path | None, Option(metavar="FILE", help="YAML file of settings.")]
OutputRun = Annotated[
    Path,
    Option(
        metavar="RUN",
        help="Run directory to write. Repeating the command resumes an interrupted run.",
    ),
]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override one setting, such as optimizer.batch_size=96. Repeatable.",
    ),
]


def parse_overrides(assignments: list[str] | None, **data_flags: bool) -> dict[str, Any]:
    """Convert the `--set` values and the data flags to setting overrides.

    Args:
        assignments: The KEY=VALUE strings, or None if `--set` was omitted.
        **data_flags: Boolean options. Each true one sets `data.<name>` to True.

    Returns:
        The overrides by dotted key. `null` and `none` become None, and `[a, b]` becomes a list.
        All other values remain strings, which the settings schema converts.

    Raises:
        InputError: If an assignment contains no `=`, or a list is not valid YAML.
    """
    import yaml

    overrides: dict[str, Any] = parse_assignments(assignments, "--set")
    for key, value in overrides.items():
        if value.lower() in ("null", "none"):
            overrides[key] = None
        elif value.startswith("["):
            try:
                overrides[key] = yaml.load(value, yaml.BaseLoader)
            except yaml.YAMLError:
                raise InputError(
                    f"--set {key}: '{value}' is not a list. Use the syntax [a, b]."
                ) from None
    return overrides | {
        f"data.{flag_name}": True for flag_name, is_set in data_flags.items() if is_set
    }
