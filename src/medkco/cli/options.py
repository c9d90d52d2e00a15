"""Arguments and options that several commands use.

These are plain assignments because Typer ignores option metadata inside a `type` alias.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medkco.errors import InputError

Manifests = Annotated[
    list[Path],
    Argument(
        metavar="MANIFEST...", help="Manifests: tables of image paths with labels or captions."
    ),
]
ModelName = Annotated[
    str, Argument(metavar="MODEL", help="Run directory, model directory or Hugging Face Hub id.")
]
Modality = Annotated[
    str | None,
    Option(
        help="Knowledge pack: cfp, oct, cxr or the path of a pack file. If omitted, only "
        "captions are used."
    ),
]
PromptModality = Annotated[
    str | None,
    Option(
        help="Knowledge pack that supplies the prompts of a model without one, such as a "
        "published model: cfp, oct, cxr or the path of a pack file."
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=HEADER",
        help="Read the manifest column NAME from the table column HEADER. Repeatable.",
    ),
]
ImageRoot = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Base directory of relative image paths. Defaults to the directory of the manifest.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="EXPRESSION",
        help="Use only the manifest rows that satisfy a condition, such as 'view == PA', "
        "'site in north,south' or 'age >= 18'. Repeatable.",
    ),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="Encoding of text tables, such as cp1252. Defaults to UTF-8."),
]
DropUnreadable = Annotated[
    bool,
    Option("--drop-unreadable", help="Exclude unreadable images instead of exiting with an error."),
]
KeepLeaks = Annotated[
    bool,
    Option("--keep-leaks", help="Also score rows whose image or patient is in the training data."),
]
Classes = Annotated[
    list[str] | None,
    Option(
        "--label",
        metavar="TEXT",
        help="Class to score. Repeatable. Defaults to all labels in the scored rows.",
    ),
]
Device = Annotated[str, Option(help="Device to run the model on: auto, cpu, cuda or cuda:N.")]
HalfPrecision = Annotated[
    bool, Option("--half", help="Encode images in 16-bit precision on devices where it is faster.")
]
OutputTable = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="Write the results to this table file, such as a .csv, instead of printing them.",
    ),
]
OutputManifest = Annotated[
    Path,
    Option(metavar="FILE", help="Output manifest: a .csv, .tsv, .xlsx, .jsonl or .parquet file."),
]
Images = Annotated[
    list[Path],
    Argument(
        metavar="IMAGES...", help="Image files, directories to search recursively, or manifests."
    ),
]
SourceSplit = Annotated[
    str, Option(help="Split to use from the manifests: all, train, val or test.")
]
EvaluationTask = Annotated[str, Option(help="Evaluation task: zero-shot, retrieval or probe.")]
EvaluationSplit = Annotated[str, Option(help="Split to score: test, val, train or all.")]
Per = Annotated[
    str,
    Option(
        "--per",
        metavar="image|study",
        help="Give one result per image, or per imaging study (the rows that share a `study`).",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def parse_assignments(assignments: list[str] | None, option_name: str) -> dict[str, str]:
    """Parse the values of a repeatable KEY=VALUE option.

    Args:
        assignments: The option's values, or None if the option was omitted.
        option_name: The option's flag, for the error message.

    Returns:
        The values by key, with surrounding whitespace removed from both.

    Raises:
        InputError: If an assignment contains no `=`.
    """
    values_by_key = {}
    for assignment in assignments or []:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"{option_name} expects KEY=VALUE, got '{assignment}'.")
        values_by_key[key.strip()] = value.strip()
    return values_by_key
