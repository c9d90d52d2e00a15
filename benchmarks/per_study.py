"""Score test rows per image and per study, for the table in docs/evaluation.md.

python benchmarks/per_study.py DATA OUT

DATA and OUT are those of benchmarks/suite.py, whose `default` runs are scored.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

from suite import MIN_TEST_IMAGE_COUNT

import medkco
from medkco.data.samples.labels import count_labels

TEST_ROWS = "split == test"


def print_scores(name, runs, manifest, *, where=(), **options):
    """Print a Markdown row with the macro AUC per image and per study, over `runs`."""
    cells = []
    for per in ("image", "study"):
        evaluations = [
            medkco.evaluate(run, manifest, per=per, where=[TEST_ROWS, *where], **options)
            for run in runs
        ]
        scores = [100 * evaluation.metrics["macro_auc"].value for evaluation in evaluations]
        cells += [f"{len(evaluations[0].rows):,}", f"{fmean(scores):.1f} ± {stdev(scores):.1f}"]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--preset", default="cpu", help="preset of the runs")
    options = parser.parse_args()
    fundus_runs, chest_runs = (
        sorted((options.output_directory / options.preset / corpus).glob("default/seed-*/run"))
        for corpus in ("fundus", "x-ray")
    )
    print("| Test set | Images | Per image | Studies | Per study |\n|---|---|---|---|---|")

    manifest = options.data_directory / "cfp/deepdrid/manifest.csv"
    for name, labels in {"any retinopathy": ["diabetic retinopathy"], "five grades": []}.items():
        print_scores(
            f"DeepDRiD, {name}", fundus_runs, manifest, labels=labels, columns={"study": "eye"}
        )

    manifest = options.data_directory / "cxr/openi/manifest.csv"
    studies = medkco.read_manifest(manifest, where=TEST_ROWS).drop_duplicates("study")
    labels = [
        label for label, count in count_labels(studies).items() if count >= MIN_TEST_IMAGE_COUNT
    ]
    for name, where in {"all views": [], "frontal views": ["view == frontal"]}.items():
        print_scores(
            f"Open-i, {len(labels)} labels, {name}",
            chest_runs,
            manifest,
            labels=labels,
            where=where,
        )


if __name__ == "__main__":
    main()
