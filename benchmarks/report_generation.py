"""Compare captioners on Open-i with constant reports, as in docs/report-generation.md.

python benchmarks/report_generation.py DATA OUT [--split val] [--seeds N] [--set KEY=VALUE ...]

DATA contains cxr/openi. Runs in OUT are reused, including those of caption_only_training.py.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from caption_only_training import train_on_captions
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MultiLabelBinarizer

import medkco
from medkco.captioning.clinical_metrics import extract_abnormalities, score_abnormalities
from medkco.captioning.text_metrics import score_reports, tokenize_words
from medkco.cli.training_options import parse_overrides
from medkco.evaluation.metrics.bootstrap import DEFAULT_RESAMPLE_COUNT
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack

IMAGE_ENCODER_BY_TOWER = {"pretrained": None, "ImageNet": "timm/resnet18.a1_in1k"}
METRICS = ["bleu_1", "bleu_4", "rouge_l", "cider_d", "clinical_f1"]
CIDER_SIGMA = 6
PACK = load_pack("cxr")


def select_cider_constant(reports):
    """Return the report with the highest CIDEr-D against all `reports`, without count clipping."""
    similarities = 0
    for order in (1, 2, 3, 4):
        vectorizer = TfidfVectorizer(
            tokenizer=tokenize_words, token_pattern=None, ngram_range=(order, order)
        ).fit(reports)
        vectorizer.idf_ = vectorizer.idf_ - 1  # scikit-learn adds 1 to the logarithm.
        vectors = vectorizer.transform(reports)
        similarities = similarities + (vectors @ vectors.T).toarray()
    lengths = np.array([len(tokenize_words(report)) for report in reports])
    penalties = np.exp(-((lengths[:, None] - lengths) ** 2) / (2 * CIDER_SIGMA**2))
    return reports[(similarities * penalties).mean(axis=1).argmax()]


def select_f1_constant(reports):
    """Return the report with the highest clinical F1 against all `reports`."""
    labels = MultiLabelBinarizer().fit_transform(extract_abnormalities(reports, PACK))
    scores = labels @ labels.sum(axis=0) / (len(labels) * labels.sum(axis=1) + labels.sum())
    return reports[scores.argmax()]


def score_constant(report, rows):
    """Return the metrics of `report` as the output for all `rows`."""
    columns, patient_ids = ([report] * len(rows), rows["caption"]), rows["patient"].factorize()[0]
    words = (list(map(tokenize_words, column)) for column in columns)
    labels = (extract_abnormalities(column, PACK) for column in columns)
    return score_reports(*words, patient_ids) | score_abnormalities(
        *labels, patient_ids, DEFAULT_RESAMPLE_COUNT
    )


def evaluate_tower(tower, options):
    """Yield the method name and the metrics of each captioner on `tower` and of its baselines."""
    model, tower_name = train_on_captions("default", 0, options), tower
    if options.without_pack:
        model, tower_name = replace(medkco.load(model), pack=Pack()), f"{tower}, no pack"
    manifest = options.data_directory / "cxr/openi" / options.manifest
    for seed in range(options.seed_count):
        run_name = ",".join([Path(options.manifest).stem, *options.overrides, f"seed={seed}"])
        result = medkco.train_captioner(
            model,
            manifest,
            out=options.output_directory / tower_name / run_name,
            image_encoder=IMAGE_ENCODER_BY_TOWER[tower],
            seed=seed,
            settings=parse_overrides(options.overrides),
        )
        evaluation = medkco.evaluate_captioner(
            result.run, manifest, split=options.split, modality=PACK
        )
        print(f"{tower}, seed {seed}: {evaluation.distinct_reports} unique reports")
        yield f"captioner, {tower_name}, seed {seed}", evaluation.metrics
    for name, metrics in evaluation.baselines.items():
        yield f"{name}, {tower}" if name == "nearest_image" else name, metrics
    rows = medkco.read_manifest(manifest).drop_duplicates("patient")
    reports = rows["caption"][rows["split"] == "train"].tolist()
    yield "constant by CIDEr-D", score_constant(select_cider_constant(reports), evaluation.rows)
    yield "constant by clinical F1", score_constant(select_f1_constant(reports), evaluation.rows)


def main():
    """Print a table of the metrics, with 95% confidence intervals."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--split", default="test", choices=["test", "val"], help="tune on val")
    parser.add_argument(
        "--manifest", default="manifest-frontal.csv", help="manifest.csv has both views"
    )
    parser.add_argument("--towers", nargs="+", choices=list(IMAGE_ENCODER_BY_TOWER))
    parser.add_argument("--without-pack", action="store_true", help="use words as concepts")
    parser.add_argument("--seeds", dest="seed_count", type=int, default=1)
    parser.add_argument("--set", dest="overrides", nargs="+", default=[], help="captioner settings")
    options = parser.parse_args()
    rows = {
        method: {name: str(metrics[name]) for name in METRICS}
        for tower in options.towers or IMAGE_ENCODER_BY_TOWER
        for method, metrics in evaluate_tower(tower, options)
    }
    print(pd.DataFrame.from_dict(rows, orient="index").to_string())


if __name__ == "__main__":
    main()
