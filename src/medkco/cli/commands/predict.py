"""The `medkco predict` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options
from medkco.cli.output import print_json, print_table


def run_predict(
    model: options.ModelName,
    images: options.Images,
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="TEXT",
            help="Label to predict, as free text. Repeatable. For a classifier, a class to report; "
            "defaults to all.",
        ),
    ] = None,
    softmax: Annotated[
        bool,
        Option(
            "--softmax",
            help="Treat the labels as mutually exclusive classes, whose probabilities sum to 1.",
        ),
    ] = False,
    per: options.Per = "image",
    out: options.OutputTable = None,
    heat_maps: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Write heat maps of the image regions that match each label to this directory.",
        ),
    ] = None,
    modality: options.PromptModality = None,
    split: options.SourceSplit = "all",
    drop_unreadable: options.DropUnreadable = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Classify images, zero-shot or with a classifier from fit."""
    from medkco.progress import print_notice
    from medkco.workflows.predict import build_predictor, run_prediction

    predictor = build_predictor(
        model, labels or (), softmax=softmax, modality=modality, device=device
    )
    result = run_prediction(
        predictor,
        images,
        per=per,
        out=out,
        heat_maps=heat_maps,
        split=split,
        drop_unreadable=drop_unreadable,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    labels = predictor.labels
    rows = (
        (identifiers, findings, dict(zip(labels, values.tolist(), strict=True)))
        for identifiers, findings, values in zip(
            result.identifiers.to_dict("records"),
            result.findings,
            result.probabilities.to_numpy(),
            strict=True,
        )
    )
    if as_json:
        predictions = [
            {
                **identifiers,
                "label": max(findings, key=probabilities.__getitem__, default=None),
                "findings": findings,
                "probabilities": probabilities,
            }
            for identifiers, findings, probabilities in rows
        ]
        prompts = predictor.classifier.prompts
        print_json({"labels": labels, "prompts": prompts, "predictions": predictions})
    elif not out:
        print_table(
            [*result.identifiers, "prediction", *labels],
            [
                (
                    *identifiers.values(),
                    "; ".join(findings) or "-",
                    *(f"{value:.3f}" for value in probabilities.values()),
                )
                for identifiers, findings, probabilities in rows
            ],
        )
    for output_path in filter(None, (out, heat_maps)):
        print_notice(f"Wrote {output_path}.")
