"""Compare arms on classes that training never saw, without using a test row.

python benchmarks/unseen_classes.py DATA OUT ARM...

Each scenario holds out labels in addition to those of the suite. The model then classifies their
training and validation images, and the validation images of the classes that it saw.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from suite import CORPORA

import medkco
from medkco.settings.studies import parse_arm

# The corpus, the classes that stay in training, and the held-out classes.
SCENARIOS = [
    ("fundus", ["normal"], ["glaucoma", "dry age related macular degeneration"]),
    ("fundus", ["normal"], ["vitreous degeneration", "branch retinal vein occlusion"]),
    ("fundus", ["normal"], ["wet age related macular degeneration", "myelinated nerve fibers"]),
    ("fundus", ["normal"], ["media opacity", "epiretinal membrane"]),
    ("oct", ["normal", "diabetic macular edema", "choroidal neovascularization"], ["drusen"]),
    ("oct", ["normal", "diabetic macular edema", "drusen"], ["choroidal neovascularization"]),
    ("x-ray", ["normal"], ["cardiomegaly", "pneumothorax"]),
    ("x-ray", ["normal"], ["emphysema", "nodule"]),
]


def score_scenario(scenario_index, arm, options):
    """Train `arm` with the scenario's index as the seed, and return the balanced accuracy."""
    corpus_name, seen_labels, held_out_labels = SCENARIOS[scenario_index]
    corpus = CORPORA[corpus_name]
    manifests = [options.data_directory / manifest for manifest in corpus.training_manifests]
    result = medkco.train(
        manifests,
        corpus.modality,
        out=options.output_directory / arm / f"scenario-{scenario_index}",
        preset="cpu",
        seed=scenario_index,
        hold_out=[*corpus.held_out_labels, *held_out_labels],
        settings=parse_arm(arm),
    )
    rows = medkco.read_manifest(manifests[0])
    is_seen = rows["labels"].isin(seen_labels) & (rows["split"] == "val")
    is_unseen = rows["labels"].isin(held_out_labels) & (rows["split"] != "test")
    rows, labels = rows[is_seen | is_unseen], np.array([*seen_labels, *held_out_labels])
    model = medkco.load(result.run).with_feature_caches()
    predictions = labels[model.logits(rows["image"].tolist(), labels.tolist()).argmax(axis=1)]
    return 100 * balanced_accuracy_score(rows["labels"], predictions)


def main():
    """Print a Markdown table with one row per scenario and one column per arm."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("arms", metavar="ARM", nargs="+")
    options = parser.parse_args()
    print(f"| Held out | {' | '.join(options.arms)} |\n{'|---' * (len(options.arms) + 1)}|")
    score_rows = []

    def print_row(name, scores):
        print(f"| {name} | {' | '.join(f'{score:.1f}' for score in scores)} |", flush=True)

    for scenario_index, (_, _, held_out_labels) in enumerate(SCENARIOS):
        score_rows.append([score_scenario(scenario_index, arm, options) for arm in options.arms])
        print_row(", ".join(held_out_labels), score_rows[-1])
    print_row("Mean", np.mean(score_rows, axis=0))


if __name__ == "__main__":
    main()
