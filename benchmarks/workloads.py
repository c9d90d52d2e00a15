"""Benchmark workloads, written as a manifest for medkco and a WebDataset shard for open_clip."""

import io
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from large_files import upscale_with_noise, write_dicom
from PIL import Image

import medkco
from medkco.data.importers.synthetic import write_synthetic_dataset
from medkco.knowledge.prompts import Findings, sample_text
from medkco.models.devices import resolve_device, select_precision

# (image encoder, text encoder)
SMALL_ENCODERS = ("resnet18.a1_in1k", "google/bert_uncased_L-2_H-128_A-2")
BASE_ENCODERS = ("resnet50.a1_in1k", "google-bert/bert-base-cased")
# (layer count, hidden dimension) by text encoder
_BERT_DIMENSIONS = {SMALL_ENCODERS[1]: (2, 128), BASE_ENCODERS[1]: (12, 768)}
_UNIQUE_LARGE_IMAGE_COUNT = 24
_SYNTHETIC_REPORT_COUNT = 3000


@dataclass(frozen=True)
class Workload:
    """A model and dataset configuration that both libraries train.

    Attributes:
        image_encoder: A timm model name, with its pretrained tag.
        text_encoder: The Hugging Face Hub id of a BERT model.
        image_size: The input height and width in pixels.
        steps_per_epoch: The number of batches in the dataset.
        batch_size: The number of image-text pairs per step.
        uses_reports: Whether the texts are radiology reports instead of label prompts.
        is_stratified: Whether to select the reports with `select_stratified_reports`, and to time
            the second of two epochs. The first one contains any compilation for a new length.
        source_image_size: If set, the image files are upscaled to this height and width, and
            three epochs are timed including process startup.
        uses_dicom: Whether medkco reads the upscaled images as 16-bit DICOM. open_clip does not
            support DICOM and reads the same images as JPEG.
        precision: fp32, bf16 or fp16.
        is_profiled: Whether to profile the last steps.
    """

    image_encoder: str
    text_encoder: str
    image_size: int
    steps_per_epoch: int
    batch_size: int = 48
    uses_reports: bool = False
    is_stratified: bool = False
    source_image_size: int | None = None
    uses_dicom: bool = False
    precision: str = select_precision(resolve_device())
    is_profiled: bool = False

    @property
    def image_architecture(self):
        """The timm model name without its pretrained tag."""
        return self.image_encoder.split(".")[0]

    @property
    def epoch_count(self):
        """The number of passes over the dataset."""
        return 3 if self.source_image_size else 2 if self.is_stratified else 1

    @property
    def step_count(self):
        """The number of steps over all epochs."""
        return self.steps_per_epoch * self.epoch_count


WORKLOADS = {
    "small": Workload(*SMALL_ENCODERS, 128, steps_per_epoch=50),
    "base": Workload(*BASE_ENCODERS, 224, steps_per_epoch=10),
    "base-reports": Workload(
        *BASE_ENCODERS, 224, steps_per_epoch=12, uses_reports=True, is_stratified=True
    ),
    "small-jpeg": Workload(*SMALL_ENCODERS, 128, steps_per_epoch=12, source_image_size=2000),
    "small-dicom": Workload(
        *SMALL_ENCODERS, 128, steps_per_epoch=12, source_image_size=2000, uses_dicom=True
    ),
    "paper-fundus": Workload(*BASE_ENCODERS, 512, steps_per_epoch=100),
    "paper-xray": Workload(
        *BASE_ENCODERS, 224, steps_per_epoch=100, batch_size=128, uses_reports=True
    ),
}


def write_inputs(workload, output_directory, manifest=None, reports_path=None):
    """Write `manifest.csv` and `shard.tar` with one epoch of the same images and texts.

    Args:
        workload: The `Workload`.
        output_directory: An existing directory.
        manifest: A manifest of labeled fundus images, or None to generate synthetic images.
        reports_path: A CSV file with a `caption` column, or None to generate synthetic reports.
            Used only if `workload.uses_reports` is true.

    Returns:
        The text of each pair.
    """
    rng, pack = np.random.default_rng(0), medkco.load_pack("cfp")
    pair_count = workload.steps_per_epoch * workload.batch_size
    manifest = manifest or write_synthetic_dataset(output_directory / "synthetic", pair_count)
    rows = medkco.read_manifest(manifest)
    rows = rows.take(np.resize(rng.permutation(len(rows)), pair_count)).reset_index(drop=True)
    shard_image_paths = rows["image"].tolist()
    if workload.source_image_size:
        rows["image"], shard_image_paths = write_large_files(
            shard_image_paths, workload, output_directory, rng
        )
    if workload.uses_reports:
        if reports_path:
            reports = pd.read_csv(reports_path)["caption"].tolist()
        else:
            reports = _generate_reports(rng)
        if workload.is_stratified:
            reports = select_stratified_reports(reports, workload)
        texts = [reports[index] for index in np.resize(rng.permutation(len(reports)), pair_count)]
        manifest_rows = rows[["image"]].assign(caption=texts)
    else:
        # medkco samples prompts at each step. The shard stores prompts from the same distribution.
        row_findings = [
            Findings(tuple(map(pack.find, labels.split(";")))) for labels in rows["labels"]
        ]
        texts = [sample_text(pack, findings, rng)[0] for findings in row_findings]
        manifest_rows = rows[["image", "labels"]]
    manifest_rows.to_csv(output_directory / "manifest.csv", index=False)
    _write_shard(output_directory / "shard.tar", shard_image_paths, texts)
    return texts


def select_stratified_reports(reports, workload):
    """Return one batch of distinct `reports` per step, at evenly spaced quantiles of their length.

    In a long run, open_clip's length bucketing forms batches with almost no padding. A few batches
    of random reports would have much more.
    """
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.text_encoder)
    reports = sorted(dict.fromkeys(reports), key=lambda report: len(tokenizer.tokenize(report)))
    quantiles = (np.arange(workload.steps_per_epoch) + 0.5) / workload.steps_per_epoch
    starts = (quantiles * (len(reports) - workload.batch_size)).astype(int)
    return [report for start in starts for report in reports[start : start + workload.batch_size]]


def _write_shard(shard_path, image_paths, texts):
    with tarfile.open(shard_path, "w") as shard:
        for index, (image_path, text) in enumerate(zip(image_paths, texts, strict=True)):
            for suffix, content in (("jpg", Path(image_path).read_bytes()), ("txt", text.encode())):
                member = tarfile.TarInfo(f"{index:06}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def write_random_bert(text_encoder, output_directory):
    """Write a randomly initialized BERT whose vocabulary is the words of the built-in packs.

    Args:
        text_encoder: The model whose dimensions to use. It is not downloaded.
        output_directory: The directory for the weights and the tokenizer.

    Returns:
        `output_directory` as a string, for use as a text encoder name.
    """
    pack_text = "".join(medkco.load_pack(modality).model_dump_json() for modality in ("cfp", "cxr"))
    words = sorted(set(re.findall(r"[a-z]+|[^\w\s]", pack_text.lower())))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    layer_count, hidden_dim = _BERT_DIMENSIONS[text_encoder]
    config = transformers.BertConfig(
        num_hidden_layers=layer_count,
        hidden_size=hidden_dim,
        num_attention_heads=hidden_dim // 64,
        intermediate_size=4 * hidden_dim,
    )
    transformers.BertModel(config).save_pretrained(output_directory)
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained(output_directory)
    return str(output_directory)


def write_large_files(source_paths, workload, output_directory, rng):
    """Write upscaled versions of the first 24 `source_paths`, and repeat them for the others.

    Each repetition is a separate hard link, so that medkco decodes it instead of reading it from
    the image cache.

    Args:
        source_paths: The original images.
        workload: A `Workload` with a `source_image_size`.
        output_directory: An existing directory.
        rng: The random number generator for the noise.

    Returns:
        The paths for medkco and the JPEG paths for open_clip, one per source path in each.
    """
    medkco_paths, jpeg_paths = [], []
    for index, source_path in enumerate(source_paths):
        jpeg_path = output_directory / f"{index % _UNIQUE_LARGE_IMAGE_COUNT}.jpg"
        link_target = jpeg_path.with_suffix(".dcm" if workload.uses_dicom else ".jpg")
        if index < _UNIQUE_LARGE_IMAGE_COUNT:
            image = Image.open(source_path).convert("L" if workload.uses_dicom else "RGB")
            image = upscale_with_noise(image, workload.source_image_size, rng)
            image.save(jpeg_path, quality=90)
            if workload.uses_dicom:
                write_dicom(link_target, np.asarray(image, np.uint16) << 4)
        link_path = link_target.with_stem(f"image-{index}")
        link_path.hardlink_to(link_target)
        medkco_paths.append(str(link_path))
        jpeg_paths.append(jpeg_path)
    return medkco_paths, jpeg_paths


def _generate_reports(rng):
    pack = medkco.load_pack("cxr")
    label_lists = (
        rng.choice(list(pack.labels), rng.integers(2, 15)).tolist()
        for _ in range(_SYNTHETIC_REPORT_COUNT)
    )
    return [sample_text(pack, Findings(tuple(labels)), rng)[0] for labels in label_lists]
