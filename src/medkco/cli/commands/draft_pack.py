"""The `medkco draft-pack` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options


def run_draft_pack(
    manifests: options.Manifests,
    out: Annotated[Path, Option(metavar="PACK.yaml", help="Knowledge pack file to write.")],
    extends: Annotated[
        str | None,
        Option(
            help="Base pack: cfp, oct, cxr or the path of a pack file. Labels that it "
            "defines are omitted from the template."
        ),
    ] = None,
    columns: options.Columns = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
) -> None:
    """Generate a knowledge pack template from the labels in manifests.

    Set the stage of each label in the template before passing it to --modality.
    """
    from medkco.workflows.draft_pack import draft_pack

    new_labels = draft_pack(
        manifests,
        out,
        extends=extends,
        columns=options.parse_assignments(columns, "--column"),
        where=where,
        encoding=encoding,
    )
    if new_labels:
        print(
            f"Wrote {out}. Set the stage of each new label ({len(new_labels):,}), "
            f"then use --modality {out}"
        )
    else:
        print(f"Wrote {out} with no new labels: {extends} already defines all of them.")
