"""Run the experiments in docs/results.md: recipes and their components on four small corpora.

python benchmarks/suite.py DATA OUT [TABLE...]

DATA contains the manifests listed in CORPORA. Existing runs and scores in OUT are reused, so the
command resumes after an interruption. Each run trains in a separate single-threaded process.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import Parallel, cpu_count, delayed, parallel_config

import medkco
from medkco.data.samples.labels import count_labels
from medkco.evaluation.comparison import RunOutcome, summarize_outcomes
from medkco.settings.studies import STUDIES, parse_arm

MIN_TEST_IMAGE_COUNT = 15
UNTRAINED_PREFIX = "untrained="


@dataclass(frozen=True)
class Column:
    """One score of a results table.

    Attributes:
        manifest: The test manifest, relative to DATA.
        metric: The name of the metric.
        labels: The classes. If empty, all labels of the test rows.
        frequent_labels_only: Use the labels that have at least `MIN_TEST_IMAGE_COUNT` test images.
        adapt: Adapt the model to the test images. Such a column is in no mean.
    """

    manifest: str
    metric: str
    labels: tuple[str, ...] = ()
    frequent_labels_only: bool = False
    adapt: bool = False


@dataclass(frozen=True)
class Corpus:
    """Training manifests and their test sets.

    Attributes:
        modality: The knowledge pack, or None to train on captions and evaluate retrieval.
        training_manifests: The manifests to train on, relative to DATA.
        columns: The scores, by column name.
        held_out_labels: The labels to exclude from training.
    """

    modality: str | None
    training_manifests: list[str]
    columns: dict[str, Column]
    held_out_labels: tuple[str, ...] = ()


ODIR_200 = Column("cfp/odir200x3/manifest.csv", "balanced_accuracy")
OCTDL = Column("oct/octdl/manifest.csv", "balanced_accuracy")
CORPORA = {
    "fundus": Corpus(
        "cfp",
        ["cfp/odir5k/manifest.csv"],
        {
            "ODIR200x3": ODIR_200,
            "ODIR-5K": Column("cfp/odir5k/manifest.csv", "macro_auc", frequent_labels_only=True),
            "DeepDRiD": Column("cfp/deepdrid/manifest.csv", "macro_auc", ("diabetic retinopathy",)),
            "ODIR200x3, adapted": replace(ODIR_200, adapt=True),
        },
        held_out_labels=("cataract", "myopia"),
    ),
    "oct": Corpus(
        "oct",
        ["oct/kermany/manifest.csv", "oct/mexico-dme/manifest.csv"],
        {"OCTDL": OCTDL, "OCTDL, adapted": replace(OCTDL, adapt=True)},
    ),
    "x-ray": Corpus(
        "cxr",
        ["cxr/nih-cxr14/manifest.csv", "cxr/covid-cases/manifest.csv"],
        {
            "NIH": Column("cxr/nih-cxr14/manifest.csv", "macro_auc"),
            "Children": Column(
                "cxr/kermany-pediatric/manifest.csv", "balanced_accuracy", ("normal", "pneumonia")
            ),
            "RSNA": Column("cxr/rsna-opacity/manifest.csv", "balanced_accuracy"),
            "Open-i": Column(
                "cxr/openi/manifest-frontal.csv", "macro_auc", frequent_labels_only=True
            ),
        },
    ),
    "captions": Corpus(
        None,
        ["ct-mri/medpix2/manifest.csv"],
        {
            "Image to text": Column("ct-mri/medpix2/manifest.csv", "image_to_text_recall_at_10"),
            "Text to image": Column("ct-mri/medpix2/manifest.csv", "text_to_image_recall_at_10"),
        },
    ),
}
FIVE_COLUMNS = ["ODIR200x3", "ODIR-5K", "OCTDL", "NIH", "Children"]


class Experiment(NamedTuple):
    """The runs of one results table: `arms`, of which the first is the reference, on corpora."""

    corpus_names: list[str]
    arms: list[str]


class Job(NamedTuple):
    """One training run. Experiments with an identical job run it once."""

    corpus_name: str
    arm: str
    seed: int


LABELED_CORPUS_NAMES = ["fundus", "oct", "x-ray"]
# FILIP compares every patch with every token, so its runs are shortened.
FILIP_OVERRIDES = "model.framework=filip,steps=80,selection.validation_count=0"
SIGLIP = "google/siglip-base-patch16-224"
EXPERIMENTS = {
    "recipes": Experiment(LABELED_CORPUS_NAMES, STUDIES["recipes"]),
    "parts": Experiment(LABELED_CORPUS_NAMES, STUDIES["parts"]),
    "filip": Experiment(["fundus"], [f"baseline,{FILIP_OVERRIDES}", f"default,{FILIP_OVERRIDES}"]),
    "published": Experiment(
        ["fundus"], ["default", UNTRAINED_PREFIX + SIGLIP, f"default,model.start_from={SIGLIP}"]
    ),
    "captions": Experiment(["captions"], ["baseline", "default"]),
}


def score_column(model, column, options):
    """Return the score in percent, or None if the column's manifest lacks `options.split`."""
    manifest = options.data_directory / column.manifest
    rows = medkco.read_manifest(manifest)
    rows = rows[rows["split"] == options.split]
    if rows.empty:
        return None
    labels = column.labels
    if column.frequent_labels_only:
        counts = count_labels(rows)
        labels = sorted(label for label, count in counts.items() if count >= MIN_TEST_IMAGE_COUNT)
    evaluation = medkco.evaluate(
        model,
        manifest,
        task="retrieval" if "recall" in column.metric else "zero-shot",
        split=options.split,
        labels=labels,
        adapt=column.adapt,
    )
    return 100 * evaluation.metrics[column.metric].value


def prepare_model(job, run_directory, options):
    """Train `job` and return its run directory, or load the model of an untrained arm."""
    corpus = CORPORA[job.corpus_name]
    if job.arm.startswith(UNTRAINED_PREFIX):
        return medkco.load(job.arm.removeprefix(UNTRAINED_PREFIX), modality=corpus.modality)
    return medkco.train(
        [options.data_directory / manifest for manifest in corpus.training_manifests],
        corpus.modality,
        out=run_directory,
        preset=options.preset,
        seed=job.seed,
        hold_out=corpus.held_out_labels,
        settings=parse_arm(job.arm),
    ).run


def run_job(job, options):
    """Train and evaluate `job` with the parsed `options`, and return its scores by column name."""
    corpus = CORPORA[job.corpus_name]
    job_directory = (
        options.output_directory / options.preset / job.corpus_name / job.arm / f"seed-{job.seed}"
    )
    score_path = job_directory / f"{options.split}.json"
    if not score_path.exists():
        model = prepare_model(job, job_directory / "run", options)
        scores = {
            name: score_column(model, column, options) for name, column in corpus.columns.items()
        }
        job_directory.mkdir(parents=True, exist_ok=True)
        score_path.write_text(json.dumps(scores))
    return json.loads(score_path.read_text())


def print_experiment(name, experiment, scores_by_job, seed_count):
    """Print a Markdown table with one column per arm: the mean and deviation over seeds."""
    adapted_names = [
        name
        for corpus in CORPORA.values()
        for name, column in corpus.columns.items()
        if column.adapt
    ]
    tables = {}
    for arm in experiment.arms:
        corpus_tables = [
            pd.DataFrame(scores_by_job[Job(corpus_name, arm, seed)] for seed in range(seed_count))
            for corpus_name in experiment.corpus_names
        ]
        table = pd.concat(corpus_tables, axis=1).dropna(axis=1)
        scores = table.drop(columns=adapted_names, errors="ignore")
        means = {f"Mean of {scores.shape[1]}": scores.mean(axis=1)}
        if set(FIVE_COLUMNS) <= set(table):
            means = {"Mean of 5": table[FIVE_COLUMNS].mean(axis=1), **means}
        tables[arm] = pd.concat([scores, pd.DataFrame(means), table.filter(adapted_names)], axis=1)
    print(f"\n| {name} | {' | '.join(f'`{arm}`' for arm in tables)} |")
    print("|---" * (len(tables) + 1) + "|")
    for row_name in tables[experiment.arms[0]]:
        outcomes = {
            arm: [RunOutcome({row_name: score}, {}) for score in table[row_name]]
            for arm, table in tables.items()
        }
        arm_scores = list(summarize_outcomes(outcomes).scores[row_name].values())
        cells = [f"{score.mean:.1f} ± {score.spread:.1f}" for score in arm_scores]
        print(f"| {row_name} | {' | '.join(cells)} |")
        if row_name.startswith("Mean"):
            differences = [score.difference for score in arm_scores[1:]]
            cells = [
                f"{item.value:+.1f} ({item.low:+.1f} to {item.high:+.1f})" for item in differences
            ]
            print(f"| Difference | | {' | '.join(cells)} |")


def parse_options():
    """Return the command line options."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument(
        "experiment_names",
        metavar="TABLE",
        nargs="*",
        choices=list(EXPERIMENTS),
        help=f"experiments to run; defaults to all of {', '.join(EXPERIMENTS)}",
    )
    parser.add_argument("--preset", default="cpu", help="preset of all runs")
    parser.add_argument(
        "--split", default="test", choices=["test", "val"], help="split to score; tune on val"
    )
    parser.add_argument(
        "--seeds", dest="seed_count", type=int, default=3, help="number of runs per arm"
    )
    parser.add_argument(
        "--jobs",
        dest="process_count",
        type=int,
        default=cpu_count(),
        help="number of runs to train in parallel",
    )
    parser.add_argument("--arms", nargs="+", help="arms to run instead of each experiment's own")
    return parser.parse_args()


def main():
    """Run the selected experiments in parallel, and print one table for each."""
    options = parse_options()
    experiments = {
        name: EXPERIMENTS[name]._replace(arms=options.arms or EXPERIMENTS[name].arms)
        for name in options.experiment_names or EXPERIMENTS
    }
    # Consecutive jobs use different corpora, so that parallel runs encode different images.
    jobs = dict.fromkeys(
        Job(corpus_name, arm, seed)
        for experiment in experiments.values()
        for arm in experiment.arms
        for seed in range(options.seed_count)
        for corpus_name in experiment.corpus_names
    )
    with parallel_config("loky", inner_max_num_threads=1):
        scores = Parallel(options.process_count, batch_size=1)(
            delayed(run_job)(job, options) for job in jobs
        )
    scores_by_job = dict(zip(jobs, scores, strict=True))
    for name, experiment in experiments.items():
        print_experiment(name, experiment, scores_by_job, options.seed_count)


if __name__ == "__main__":
    main()
