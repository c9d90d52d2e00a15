"""Compare the ways to continue training a published model, on the validation rows of ODIR-5K.

python benchmarks/continued_training.py MANIFEST OUT --model google/siglip-base-patch16-224
python benchmarks/continued_training.py MANIFEST OUT

Training holds out cataract and myopia. "Trained" is the macro AUC of the frequent training labels,
and "held out" is that of normal, cataract and myopia, which shows what training destroys. Without
--model, the starting model is a small stand-in: ViT-Tiny at 64 pixels with MiniLM, trained on all
labels of a third of the training patients and exported to open_clip. Scores in OUT are reused.
"""

import argparse
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

import medkco

HELD_OUT_LABELS = ["normal", "cataract", "pathologic myopia"]
TRAINED_LABELS = [
    *("normal", "diabetic retinopathy", "glaucoma", "drusen", "epiretinal membrane"),
    *("age-related macular degeneration", "hypertensive retinopathy"),
]
ALL_LAYERS = {"optimizer.freeze_image": 0, "optimizer.image_learning_rate": 3e-5}
ARMS: dict[str, dict[str, Any]] = {
    "heads": {},
    "heads, interpolation 0.5": {"selection.interpolation": 0.5},
    "LoRA": {"optimizer.lora_image": 8},
    "all layers": ALL_LAYERS,
    "all layers, interpolation 0.5": {**ALL_LAYERS, "selection.interpolation": 0.5},
}
STAND_IN_SETTINGS = {
    "model.image_encoder": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "model.image_size": 64,
    "model.image_pooling": "encoder",
    "selection.validation_count": 0,
}


def build_stand_in(rows: pd.DataFrame, output_directory: Path) -> Path:
    """Train the stand-in on `rows`, and return its directory in open_clip's format."""
    run_directory, directory = output_directory / "stand-in-run", output_directory / "stand-in"
    if not directory.exists():
        medkco.train(rows, "cfp", out=run_directory, preset="cpu", settings=STAND_IN_SETTINGS)
        medkco.export(run_directory, out=directory, format="open_clip")
    return directory


def score_model(model: Path | str, rows: pd.DataFrame) -> dict[str, float]:
    """Return both scores of `model` on the validation `rows`."""
    loaded_model = medkco.load(model, modality="cfp")
    return {
        name: medkco.evaluate(loaded_model, rows, split="val", labels=labels)
        .metrics["macro_auc"]
        .value
        for name, labels in (("trained", TRAINED_LABELS), ("held out", HELD_OUT_LABELS))
    }


def main() -> None:
    """Train and score each arm, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--arm", action="append", choices=ARMS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--set", type=json.loads, default={}, help="Settings of all arms, as JSON.")
    arguments = parser.parse_args()

    rows = pd.read_csv(arguments.manifest, dtype=str, keep_default_na=False)
    rows["image"] = [str(arguments.manifest.parent / path) for path in rows["image"]]
    training_rows, validation_rows = (rows[rows["split"] == split] for split in ("train", "val"))
    start = arguments.model
    if start is None:
        is_earlier = pd.factorize(training_rows["patient"])[0] % 3 == 0
        start = build_stand_in(training_rows[is_earlier], arguments.out)
        training_rows = training_rows[~is_earlier]

    jobs: list[tuple[str, int]] = [("untrained", 0)]
    jobs += [(arm, seed) for seed in range(arguments.seeds) for arm in arguments.arm or ARMS]
    results = []
    for arm, seed in jobs:
        settings = {"model.start_from": str(start), **arguments.set, **ARMS.get(arm, {})}
        digest = hashlib.sha256(json.dumps([settings, len(training_rows)]).encode()).hexdigest()
        run_directory = arguments.out / f"{arm}-{seed}-{digest[:8]}"
        score_path = Path(f"{run_directory}.json")
        if not score_path.exists():
            if arm in ARMS:
                options = {"preset": "cpu", "seed": seed, "hold_out": ["cataract", "myopia"]}
                medkco.train(training_rows, "cfp", out=run_directory, settings=settings, **options)
            scores = score_model(run_directory if arm in ARMS else start, validation_rows)
            arguments.out.mkdir(parents=True, exist_ok=True)
            score_path.write_text(json.dumps(scores))
            shutil.rmtree(run_directory, ignore_errors=True)
        results.append({"arm": arm, **json.loads(score_path.read_text())})
        print(seed, results[-1], flush=True)
    print(pd.DataFrame(results).groupby("arm", sort=False).agg(["mean", "std"]).round(3))


if __name__ == "__main__":
    main()
