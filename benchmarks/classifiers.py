"""Run the experiments in docs/classifiers.md: `medkco fit` against zero-shot and the linear probe.

python benchmarks/classifiers.py DATA RUNS [TABLE...]

DATA is as in suite.py, and RUNS is its output directory, with the `cpu` preset's default runs.
"""

import argparse
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import medkco
from medkco.data.audit.filtering import filter_samples
from medkco.data.samples.labels import count_labels
from medkco.evaluation.linear_probe import sample_shots

MIN_TEST_IMAGE_COUNT = 15
SENSITIVITY = 0.9
SHOT_COUNTS = (1, 4, 16)
# The upper bounds of the splits of OCTDL's shuffled patients, which has only test rows.
OCTDL_SPLIT_BOUNDS = {"train": 0.55, "val": 0.7, "test": 1}


@contextmanager
def fit_and_load(model, manifest, **options):
    """Yield a classifier that is fitted with `options`, while its directory exists."""
    with TemporaryDirectory() as directory:
        yield medkco.load(medkco.fit(model, manifest, out=directory, **options).classifier)


def score_grades(model, seed, options):
    """Yield the quadratic kappa of DeepDRiD's grades, per image and per eye."""
    manifest = options.data_directory / "cfp/deepdrid/manifest.csv"
    fit_options = {"target": "grade", "ordinal": True, "finetune": options.finetune}
    with fit_and_load(model, manifest, **fit_options) as classifier:
        for per in ("image", "study"):
            evaluation = medkco.evaluate(classifier, manifest, per=per, columns={"study": "eye"})
            yield f"Quadratic kappa per {per}", "fit", evaluation.metrics["quadratic_kappa"].value


def score_findings(model, seed, options):
    """Yield the metrics of ODIR-5K's frequent labels. The classifier is fitted on all labels."""
    manifest = options.data_directory / "cfp/odir5k/manifest.csv"
    counts = count_labels(medkco.read_manifest(manifest).query("split == 'test'"))
    labels = [label for label, count in counts.items() if count >= MIN_TEST_IMAGE_COUNT]
    evaluations = {
        task: medkco.evaluate(model, manifest, task=task, labels=labels)
        for task in ("zero-shot", "probe")
    }
    with fit_and_load(model, manifest, sensitivity=SENSITIVITY) as classifier:
        evaluations["fit"] = medkco.evaluate(classifier, manifest, labels=labels)
    for method, evaluation in evaluations.items():
        for name in ("macro_auc", "average_precision", "calibration_error"):
            yield name, method, evaluation.metrics[name].value
    for name in ("sensitivity_at_threshold", "specificity_at_threshold"):
        yield name, "fit", evaluations["fit"].metrics[name].value


def split_octdl(data_directory):
    """Return OCTDL without duplicate images, split by patient."""
    rows = medkco.read_manifest(data_directory / "oct/octdl/manifest.csv")
    patients = np.random.default_rng(0).permutation(np.unique(rows["patient"].to_numpy(str)))
    fractions = pd.Series(np.arange(len(patients)) / len(patients), patients)
    bin_edges = [0, *OCTDL_SPLIT_BOUNDS.values()]
    splits = pd.cut(fractions, bin_edges, right=False, labels=list(OCTDL_SPLIT_BOUNDS))
    samples, _ = filter_samples(
        rows, None, disjoint_from=[], drop_unreadable=False, drop_label_conflicts=True
    )
    rows = samples.rows[["image", "labels", "patient"]]
    return rows.assign(split=rows["patient"].map(splits.astype(str)))


def score_shots(model, seed, options):
    """Yield the balanced accuracy on OCTDL. All methods get the same examples and test rows."""
    rows = split_octdl(options.data_directory)
    pool, validation_rows = (rows[rows["split"] == split] for split in ("train", "val"))
    targets = pd.get_dummies(pool["labels"]).to_numpy()
    patient_indices = pd.factorize(pool["patient"])[0]
    zero_shot = medkco.evaluate(model, rows[rows["split"] == "test"])
    rng = np.random.default_rng(seed)
    for shot_count in SHOT_COUNTS * options.trial_count:
        examples = pool.take(sample_shots(targets, patient_indices, shot_count, rng))
        evaluations = {
            "zero-shot": zero_shot,
            "probe": medkco.evaluate(model, rows, task="probe", training=examples),
        }
        manifests = {"fit": pd.concat([examples, validation_rows]), "fit without val": examples}
        for method, manifest in manifests.items():
            with fit_and_load(model, manifest) as classifier:
                evaluations[method] = medkco.evaluate(classifier, rows)
        assert len({evaluation.images for evaluation in evaluations.values()}) == 1
        for method, evaluation in evaluations.items():
            for name in ("balanced_accuracy", "macro_auc"):
                yield f"{name}, {shot_count} per class", method, evaluation.metrics[name].value


EXPERIMENTS = {
    "grades": ("fundus", score_grades),
    "findings": ("fundus", score_findings),
    "shots": ("oct", score_shots),
}


def print_scores(name, scores):
    """Print a Markdown table of the mean and standard deviation of (row, method, value) tuples."""
    groups = pd.DataFrame(scores).groupby([0, 1], sort=False)[2]
    cells = groups.agg(lambda values: f"{values.mean():.3f} ± {values.std():.3f}")
    table = cells.unstack(sort=False, fill_value="")
    print(f"\n| {name} | {' | '.join(table.columns)} |\n{'|---' * (len(table.columns) + 1)}|")
    for row_name, row in table.iterrows():
        print(f"| {row_name} | {' | '.join(row)} |", flush=True)


def main():
    """Run the selected experiments with the model of each seed, and print one table for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("runs_directory", metavar="RUNS", type=Path)
    parser.add_argument("names", metavar="TABLE", nargs="*", choices=list(EXPERIMENTS))
    parser.add_argument("--seeds", dest="seed_count", type=int, default=3, help="number of models")
    parser.add_argument(
        "--trials", dest="trial_count", type=int, default=1, help="few-shot samples per model"
    )
    parser.add_argument("--finetune", action="store_true", help="fine-tune the tower for grades")
    options = parser.parse_args()
    for name in options.names or EXPERIMENTS:
        corpus_name, iterate_scores = EXPERIMENTS[name]
        scores = []
        for seed in range(options.seed_count):
            run_directory = options.runs_directory / f"cpu/{corpus_name}/default/seed-{seed}/run"
            scores += iterate_scores(medkco.load(run_directory), seed, options)
        print_scores(name, scores)


if __name__ == "__main__":
    main()
