"""Measure the accuracy and the throughput of the report labeler, as in docs/labeling.md.

python benchmarks/labeling.py DATA [--reports odd|even] [--errors]

DATA contains text/openi-mesh.csv and text/negex-sentences.csv. Reports with an even number are the
development set, and those with an odd number are the test set.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support

import medkco
from medkco.data.samples.labels import build_label_matrix
from medkco.knowledge.labeling.labeler import ReportLabeler
from medkco.knowledge.pack import Label, Pack

NIH_FINDINGS = [
    *("atelectasis", "cardiomegaly", "pleural effusion", "infiltration", "mass", "nodule"),
    *("pneumonia", "pneumothorax", "consolidation", "edema", "emphysema", "fibrosis"),
    *("pleural thickening", "hernia"),
]


def read_reports(path, parity):
    """Return the rows of the table at `path` whose report number is "odd" or "even"."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    return table[table["report"].astype(int) % 2 == (parity == "odd")].reset_index(drop=True)


def format_scores(name, targets, predictions):
    """Return a table row with the precision, recall and F1 of the boolean `predictions`."""
    scores = precision_recall_fscore_support(
        np.ravel(targets), np.ravel(predictions), average="binary", zero_division=0
    )[:3]
    return f"| {name} | {np.sum(targets)} | {' | '.join(f'{score:.3f}' for score in scores)} |"


def score_findings(reports, print_errors):
    """Print the agreement of the labeler with the MeSH terms of Open-i `reports`."""
    reports = reports[reports["mesh"] != "No Indexing"]
    rows = medkco.label_reports(reports[["caption"]], "cxr", evidence=True)
    targets = build_label_matrix(reports, NIH_FINDINGS)
    predictions = build_label_matrix(rows, NIH_FINDINGS)
    is_uncertain = build_label_matrix(rows, NIH_FINDINGS, "uncertain")
    for index, name in enumerate(NIH_FINDINGS):
        print(format_scores(name, targets[:, index], predictions[:, index]))
    print(format_scores(f"micro average, {len(reports)} reports", targets, predictions))
    print(format_scores("with uncertain as positive", targets, predictions | is_uncertain))
    if print_errors:
        for index, row_index in np.argwhere((targets != predictions).T):
            name, row = NIH_FINDINGS[index], rows.iloc[row_index]
            evidence = [
                text for text in row["label_evidence"].split(" | ") if text.startswith(name)
            ]
            print("FN" if targets[row_index, index] else "FP", *evidence or [name, row["caption"]])


def score_negation(sentences, print_errors):
    """Print the agreement of the labeler with the negation status of each concept."""
    predictions = []
    for concept, sentence, status in sentences[["concept", "sentence", "status"]].to_numpy():
        labeler = ReportLabeler(Pack(labels={concept: Label(stage=1)}))
        # The annotated occurrence is in capitals, which the labeler does not use.
        predictions.append(bool(labeler.derive_findings(sentence).negative))
        if print_errors and predictions[-1] != (status == "negated"):
            print(status, concept, sentence, sep=" | ")
    targets = sentences["status"].eq("negated").to_numpy()
    print(format_scores(f"negation, {len(sentences)} sentences", targets, predictions))


def measure_throughput(captions):
    """Return the unique `captions` that a new labeler processes per second of CPU time."""
    table = pd.DataFrame({"caption": captions.unique()})
    start_time = time.process_time()
    medkco.label_reports(table, "cxr")
    return len(table) / (time.process_time() - start_time)


def main():
    """Print the table of scores and the throughput."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("--reports", choices=["odd", "even"], default="odd")
    parser.add_argument("--errors", action="store_true", help="Print every disagreement.")
    options = parser.parse_args()
    reports = read_reports(options.data_directory / "text/openi-mesh.csv", options.reports)
    sentences = read_reports(options.data_directory / "text/negex-sentences.csv", options.reports)
    medkco.label_reports(reports[["caption"]].head(1), "cxr")  # Imports the modules.
    throughput = measure_throughput(reports["caption"])
    print("| | Positives | Precision | Recall | F1 |\n|---|---|---|---|---|")
    score_findings(reports, options.errors)
    score_negation(sentences, options.errors)
    print(f"{throughput:,.0f} unique reports per second of CPU time")


if __name__ == "__main__":
    main()
