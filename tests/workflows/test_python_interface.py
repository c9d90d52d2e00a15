"""Tests that the public functions take loaded models and in-memory images without side effects."""

import csv
import logging
import os
import random
import signal

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageFile

import medkco

LABELS = np.array(["normal", "glaucoma"])
IMAGE_FUNCTIONS = {
    "embed_images": lambda model, images: model.embed_images(images),
    "classify": lambda model, images: model.classify(images, LABELS),
    "predict": lambda model, images: medkco.predict(model, images, LABELS).to_numpy(),
}
MODEL_FUNCTIONS = {
    "embed": lambda model, table, out: medkco.embed(model, table, out / "a.parquet"),
    "evaluate": lambda model, table, out: medkco.evaluate(
        model, table, labels=LABELS, keep_leaks=True, report=out / "review.html"
    ),
    "export": lambda model, _, out: medkco.export(model, out=out / "model"),
    "fit": lambda model, table, out: medkco.fit(model, table, out=out / "classifier"),
    "heat_maps": lambda model, table, _: medkco.heat_maps(model, table[:1], LABELS),
    "load": lambda model, *_: medkco.load(model.source),
}


@pytest.fixture(scope="module")
def model(tiny_runs):
    return medkco.load(tiny_runs("clip"))


@pytest.fixture(scope="module")
def table(synthetic_manifest):
    rows = medkco.read_manifest(synthetic_manifest)
    return rows[rows["labels"].isin(LABELS)][["image", "labels"]]


def capture_state(model):
    return {
        "weights": [tensor.sum().item() for tensor in model.network.state_dict().values()],
        "modes": [module.training for module in model.network.modules()],
        "gradients": [parameter.requires_grad for parameter in model.network.parameters()],
        "torch generator": torch.get_rng_state().tolist(),
        "NumPy generator": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "Python generator": random.getstate(),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()),
        "process": (dict(os.environ), os.getcwd(), signal.getsignal(signal.SIGINT)),  # noqa: PTH109
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "matplotlib": {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"},
        "log level": logging.getLogger().level,
        "csv": csv.field_size_limit(),
    }


@pytest.mark.parametrize("function_name", IMAGE_FUNCTIONS)
def test_every_image_source_gives_the_result_of_its_files(function_name, model, table, tmp_path):
    compute_result, table = IMAGE_FUNCTIONS[function_name], table[:3]
    table.to_csv(tmp_path / "manifest.csv", index=False)
    pixels = np.stack([medkco.read_image(path) for path in table["image"]])
    expected = compute_result(model, table["image"].tolist())
    for source in (
        tmp_path / "manifest.csv",
        pd.DataFrame({"image": list(pixels)}),
        map(Image.fromarray, pixels),
        torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255,
    ):
        np.testing.assert_allclose(compute_result(model, source), expected, atol=1e-5)


@pytest.mark.parametrize("function_name", MODEL_FUNCTIONS)
def test_loaded_model_and_global_state_are_unchanged(function_name, model, table, tmp_path):
    memory_table = table.assign(image=[medkco.read_image(path) for path in table["image"]])
    state = capture_state(model)
    MODEL_FUNCTIONS[function_name](model, memory_table, tmp_path)
    assert capture_state(model) == state


def test_finds_training_images_in_memory(model, table):
    memory_table = table.assign(image=[medkco.read_image(path) for path in table["image"]])
    assert medkco.evaluate(model, memory_table).images == medkco.evaluate(model, table).images < 20
