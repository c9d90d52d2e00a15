"""Compare published models with their own library, as loaded and after training and export.

python benchmarks/published_agreement.py MANIFEST --model MODEL... --image FILE...

Each model trains for two steps on eight captioned rows of MANIFEST. The library runs in a separate
process, in which importing medkco fails. Tiny random models of each kind are always included.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import medkco

TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS_DIRECTORY))
import published_models  # noqa: E402

TRAINING_SETTINGS = {"steps": 2, "optimizer.batch_size": 4, "curriculum.descriptions": False}
LIBRARY_SCRIPT = """
import sys, torch, published_models
from PIL import Image
sys.modules["medkco"] = None
jobs, paths = torch.load(sys.argv[1])
images = [Image.open(path) for path in paths]
outputs = [
    getattr(published_models, f"run_{library}_model")(name, images, published_models.TEXTS)
    for library, name in jobs
]
torch.save(outputs, sys.argv[1])
"""


def write_tiny_models(directory: Path) -> list[str]:
    """Write one random model of each kind into `directory`, and return their paths."""
    text_encoder = TESTS_DIRECTORY / "stored" / "format-3" / "bert"
    paths = [
        published_models.write_transformers_model(directory / f"transformers-{kind}", kind)
        for kind in ("clip", "siglip", "siglip2")
    ] + [
        published_models.write_open_clip_model(directory / f"open_clip-{kind}", kind, text_encoder)
        for kind in ("vit", "biomed", "siglip")
    ]
    return list(map(str, paths))


@torch.no_grad()
def compute_outputs(model: medkco.Model, image_paths: list[str]) -> list[np.ndarray]:
    """Return medkco's image embeddings, text embeddings and logits."""
    images, texts = model.embed_images(image_paths), model.embed_texts(published_models.TEXTS)
    return [images, texts, model.network.compute_logits(torch.tensor(images @ texts.T)).numpy()]


def main() -> None:
    """Print the largest differences of each model."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", nargs="+", default=[])
    parser.add_argument("--image", nargs="+", required=True)
    arguments = parser.parse_args()
    rows = medkco.read_manifest(arguments.manifest).head(8)[["image", "caption"]]
    with TemporaryDirectory() as directory_name:
        directory, jobs, outputs = Path(directory_name), [], {}
        for index, name in enumerate(write_tiny_models(directory) + arguments.model):
            model, run = medkco.load(name, "cpu"), directory / f"run-{index}"
            library = model.network.config.image.library
            settings = {"model.start_from": name, **TRAINING_SETTINGS}
            medkco.train(rows, out=run, preset="cpu", settings=settings)
            exported = medkco.export(run, out=directory / f"export-{index}", format=library)
            jobs += [(library, name), (library, str(exported))]
            for stage, stage_model in (("loaded", model), ("exported", medkco.load(run, "cpu"))):
                outputs[Path(name).name, stage] = compute_outputs(stage_model, arguments.image)
        exchange_path = directory / "exchange.pt"
        torch.save((jobs, arguments.image), exchange_path)
        command = [sys.executable, "-c", LIBRARY_SCRIPT, exchange_path]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(TESTS_DIRECTORY)}, check=True)
        for (key, actual), expected in zip(outputs.items(), torch.load(exchange_path), strict=True):
            differences = [abs(a - b.numpy()).max() for a, b in zip(actual, expected, strict=True)]
            cosine = min((actual[i] * expected[i].numpy()).sum(axis=1).min() for i in (0, 1))
            print(
                *key,
                f"min cosine {cosine:.7f}; max difference",
                "images {:.1e}, texts {:.1e}, logits {:.1e}".format(*differences),
            )


if __name__ == "__main__":
    main()
