"""The input files of `commands.py`, which are sampled from one manifest or generated."""

import shutil
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from archive_generator import generate_archive
from safetensors.torch import save_file

import medkco
from medkco.settings.recipes import PRESETS

CLASS_COUNT = 3
# A table is much faster to process than its images, and a report is much slower to generate.
TABLE_ROWS_PER_IMAGE, IMAGES_PER_REPORT = 50, 20
TEXT_ENCODER = PRESETS["small"]["model.text_encoder"]


def sample_rows(manifest, image_counts):
    """Return one DataFrame per count, with the most frequent labels and no patient in common."""
    rows = medkco.read_manifest(manifest).sample(frac=1, random_state=0).drop_duplicates("patient")
    rows = rows[rows["labels"].isin(rows["labels"].value_counts().index[:CLASS_COUNT])]
    if len(rows) < sum(image_counts):
        raise SystemExit(f"{sum(image_counts):,} patients are required, got {len(rows):,}.")
    rows = rows[["image", "labels", "caption", "patient"]]
    ends = np.cumsum(image_counts)
    return [rows[end - count : end] for count, end in zip(image_counts, ends, strict=True)]


def write_inputs(rows, directory):
    """Write the inputs that grow with `rows` into the new `directory`."""
    directory.mkdir()
    rows.to_csv(directory / "images.csv", index=False)
    rows[: len(rows) // IMAGES_PER_REPORT].to_csv(directory / "reports.csv", index=False)

    table = rows.sample(len(rows) * TABLE_ROWS_PER_IMAGE, replace=True, random_state=0)
    ids = np.arange(len(table)).astype(str)
    # Unique captions, so that a command cannot reuse the result of another row.
    table = table.assign(patient=ids, caption=table["caption"] + ". Examination " + ids + ".")
    table.to_csv(directory / "table.csv", index=False)
    table.drop(columns="labels").to_csv(directory / "captions.csv", index=False)

    class_directory = directory / "kermany" / "train" / "NORMAL"
    class_directory.mkdir(parents=True)
    for index, path in enumerate(map(Path, rows["image"])):
        shutil.copy(path, class_directory / f"NORMAL-{index}-1{path.suffix}")
    generate_archive(directory / "dicom", len(rows))


def write_flair_checkpoint(path):
    """Write random weights with the keys of a FLAIR checkpoint, for `TEXT_ENCODER`."""
    config = transformers.AutoConfig.from_pretrained(TEXT_ENCODER)
    encoders = {
        "vision": (timm.create_model("resnet50", num_classes=0), 2048),
        "text": (transformers.BertModel(config), config.hidden_size),
    }
    weights = {"logit_scale": torch.tensor(2.0)}
    for name, (encoder, feature_dim) in encoders.items():
        weights |= encoder.state_dict(prefix=f"{name}_model.model.")
        projection_key = f"{name}_model.projection_head_{name}.projection.weight"
        weights[projection_key] = torch.randn(512, feature_dim)
    save_file(weights, path)
