"""Property tests on random cohorts. The expected results come from the generator's ground truth."""

import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sample_images import make_similar_image, save_dicom

import medkco
from medkco.data.audit.training_samples import check_training_images, select_pretraining_samples
from medkco.evaluation.selection import SampleSelector
from medkco.evaluation.tasks import EvaluationRequest, build_evaluator
from medkco.knowledge.holdout import HoldOut
from medkco.runs.directory import RunDirectory

PATIENT_COUNT, IMAGES_PER_PATIENT, DUPLICATE_COUNT = 20, 2, 4
PATIENT_HEADERS = ["patient", "Patient ID", "MRN", "subject", "participant_id", "PID"]
SPLIT_HEADERS = ["split", "Set", "subset", "fold", "Usage", "is_test"]


@dataclass
class CohortRecord:
    """The cells of a manifest row, with its ground-truth patient and image indices."""

    patient_index: int
    image_index: int
    cells: dict


@pytest.fixture(scope="module")
def images():
    return [make_similar_image(seed) for seed in range(PATIENT_COUNT * IMAGES_PER_PATIENT)]


def generate_cohort(rng, images, directory):
    """Write `images` to `directory`. About 25% of the rows differ from their patient's split."""
    has_two_sites, records = rng.random() < 0.5, []
    image_indices = list(range(len(images)))
    duplicate_indices = rng.sample(image_indices, DUPLICATE_COUNT)
    for index in duplicate_indices:
        image_indices[index] = rng.choice(image_indices)
    for patient_index in range(PATIENT_COUNT):
        # Two sites use the same ids for different patients.
        id_number, site_index = divmod(patient_index, 2) if has_two_sites else (patient_index, 0)
        has_file_name_id = rng.random() < 0.25
        split, other_split = rng.sample(["train", "test"], 2)
        for eye in rng.choice([("left", "right"), ("OD", "OS"), "LR"]):
            row_index = len(records)
            image = images[image_indices[row_index]].convert("L")
            patient_id = rng.choice([f"ab{id_number}", f"AB{id_number}"])
            path = directory / f"scan{row_index}.png"
            if has_file_name_id:
                path, patient_id = directory / f"site{site_index}/{id_number}_{eye}.png", ""
                path.parent.mkdir(exist_ok=True)
            if patient_id and rng.random() < 0.3:
                path = save_dicom(path.with_suffix(".dcm"), np.asarray(image), PatientID=patient_id)
                patient_id = rng.choice([patient_id, ""])
            elif row_index in duplicate_indices and rng.random() < 0.5:
                image.resize((128, 128)).save(path)
            else:
                image.save(path, compress_level=0)
            sources = [f"Site {site_index}", f"SITE {site_index}", *[""] * (not has_two_sites)]
            cells = {
                "image": str(path),
                # Duplicates share a label, because evaluation excludes those that conflict.
                "labels": ["normal", "glaucoma"][image_indices[row_index] % 2],
                "patient": patient_id,
                "source": rng.choice(sources),
                "split": other_split if rng.random() < 0.25 else split,
            }
            records.append(CohortRecord(patient_index, image_indices[row_index], cells))
    return records


def make_manifest(rng, records, path):
    """Return a DataFrame or a CSV file with random headers."""
    table = pd.DataFrame([record.cells for record in records])
    split_header = rng.choice(SPLIT_HEADERS)
    if split_header == "is_test":
        table["split"] = (table["split"] == "test").astype(int)
    table = table.rename(columns={"patient": rng.choice(PATIENT_HEADERS), "split": split_header})
    if rng.random() < 0.5:
        return table
    table.to_csv(path, index=False)
    return path


def select_training_samples(manifests, *, drop_leaks):
    samples = select_pretraining_samples(
        medkco.read_manifest(manifests), HoldOut(medkco.load_pack("cfp"), ())
    )
    samples = check_training_images(samples, None, drop_unreadable=False, drop_leaks=drop_leaks)
    return samples.select_splits("train")


def list_scored_paths(training_samples, manifests, run_directory):
    run = RunDirectory(run_directory)
    run.write_training_identities(training_samples, None)
    request = EvaluationRequest(medkco.read_manifest(manifests))
    selector = SampleSelector(run.read_training_identities())
    evaluator = build_evaluator(request, medkco.load_pack("cfp"), "clip", selector)
    return set(evaluator.samples.rows["image"])


def find_linked_patient_indices(start_records, records):
    """Return the patient indices transitively linked to `start_records` by shared images."""
    patient_indices = {record.patient_index for record in start_records}
    image_indices = {record.image_index for record in start_records}
    for _ in records:
        for record in records:
            if record.patient_index in patient_indices or record.image_index in image_indices:
                patient_indices.add(record.patient_index)
                image_indices.add(record.image_index)
    return patient_indices


@pytest.mark.parametrize("seed", range(16))
def test_no_training_patient_or_image_is_scored(seed, images, tmp_path):
    rng = random.Random(seed)
    records = generate_cohort(rng, images, tmp_path)
    shuffled_records = rng.sample(records, len(records))
    manifests = [
        make_manifest(rng, shuffled_records[index::3], tmp_path / f"{index}.csv")
        for index in range(3)
    ]

    # Training receives only some of the test rows, so evaluation must exclude the other leaks.
    training_samples = select_training_samples(manifests[: rng.randint(1, 3)], drop_leaks=True)
    scored_paths = list_scored_paths(training_samples, manifests, tmp_path / "run")

    training_paths = set(training_samples.rows["image"])
    training_records = [record for record in records if record.cells["image"] in training_paths]
    test_records = [record for record in records if record.cells["split"] == "test"]
    scored_records = [record for record in records if record.cells["image"] in scored_paths]
    assert all(record.cells["split"] == "train" for record in training_records)
    assert all(record.cells["split"] == "test" for record in scored_records)
    leaked_patient_indices = find_linked_patient_indices(training_records, test_records)
    assert leaked_patient_indices.isdisjoint(record.patient_index for record in scored_records)
    linked_patient_indices = find_linked_patient_indices(training_records, records)
    unlinked_image_indices = {
        record.image_index
        for record in test_records
        if record.patient_index not in linked_patient_indices
    }
    assert unlinked_image_indices
    assert unlinked_image_indices <= {record.image_index for record in scored_records}


@pytest.mark.parametrize("seed", range(8))
def test_split_separates_no_patient_or_image(seed, images, tmp_path):
    rng = random.Random(seed)
    records = generate_cohort(rng, images, tmp_path)
    manifest = make_manifest(rng, records, tmp_path / "all.csv")
    medkco.split_manifest(manifest, tmp_path / "split.csv", seed=seed)

    rows = medkco.read_manifest(tmp_path / "split.csv")
    for attribute in ("patient_index", "image_index"):
        keys = np.array([getattr(record, attribute) for record in records])
        assert (rows["split"].groupby(keys).nunique() == 1).all()
    training_samples = select_training_samples(tmp_path / "split.csv", drop_leaks=False)
    assert len(training_samples) == (rows["split"] == "train").sum()
