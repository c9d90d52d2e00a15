"""Train on the captions of Open-i without its labels, as in docs/labeling.md.

python benchmarks/caption_only_training.py DATA OUT [--split val] [--seeds N ...] [--arms ARM ...]

DATA contains cxr/openi and cxr/nih-cxr14. Runs in OUT are reused.
"""

import argparse
from pathlib import Path

import pandas as pd
from suite import CORPORA, score_column

import medkco
from medkco.settings.studies import parse_arm

ARMS = ["baseline", "default,data.label_captions=false", "default"]
COLUMNS = {name: CORPORA["x-ray"].columns[name] for name in ("Open-i", "NIH")}


def train_on_captions(arm, seed, options):
    """Train `arm` with `seed` on the captions of `options.manifest`, and return the run."""
    rows = medkco.read_manifest(options.data_directory / "cxr/openi" / options.manifest)
    return medkco.train(
        rows[["image", "caption", "patient", "split"]],
        "cxr",
        out=options.output_directory / Path(options.manifest).stem / arm / f"seed-{seed}",
        preset="cpu",
        seed=seed,
        settings=parse_arm(arm),
    ).run


def score_run(arm, seed, options):
    """Return the macro AUC by test set of `train_on_captions`."""
    run = train_on_captions(arm, seed, options)
    scores = {name: score_column(run, column, options) for name, column in COLUMNS.items()}
    print(arm, seed, scores, flush=True)
    return scores


def main():
    """Print the mean and the standard deviation over seeds of each arm's macro AUC."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--split", default="test", choices=["test", "val"], help="tune on val")
    parser.add_argument(
        "--manifest", default="manifest-frontal.csv", help="manifest.csv has both views"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", default=ARMS)
    options = parser.parse_args()
    table = pd.DataFrame(
        {"arm": arm, **score_run(arm, seed, options)}
        for arm in options.arms
        for seed in options.seeds
    )
    print(table.groupby("arm", sort=False).agg(["mean", "std"]).round(1).to_string())


if __name__ == "__main__":
    main()
