import shutil
from dataclasses import replace

import numpy as np
import pytest
from sample_images import make_similar_image, save_dicom

from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import find_leaks
from medkco.data.samples.manifest import read_manifest
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError


@pytest.fixture
def image_directory(tmp_path):
    image_directory = tmp_path / "data"
    image_directory.mkdir()
    for seed in range(6):
        make_similar_image(seed).save(image_directory / f"{seed}.png")
    return image_directory


def write_manifest(path, *lines):
    path.write_text("\n".join(["image,patient,source,frame", *lines]))
    return path


def read_samples(manifest, row_indices=slice(None)):
    return SampleTable.from_rows(read_manifest(manifest).iloc[row_indices]).with_scan()


def list_leaks(queries, reference):
    return find_leaks(queries, Identities.from_samples(reference)).to_numpy().tolist()


def test_reports_the_most_specific_reason(image_directory):
    shutil.copy(image_directory / "0.png", image_directory / "renamed.png")
    make_similar_image(1).resize((120, 120)).save(image_directory / "resized.jpg")
    lines = ["0.png,a,,", "1.png,b,,", "2.png,,,", "missing-1.png,,,"]
    lines += ["3.png,,,", "resized.jpg,a,,", "renamed.png,a,,", "4.png,b,,", "missing-2.png,,,"]
    manifest = write_manifest(image_directory / "manifest.csv", *lines)
    assert list_leaks(read_samples(manifest, range(4, 9)), read_samples(manifest, range(4))) == [
        [1, 1, "same picture"],
        [2, 0, "same file"],
        [3, 1, "same patient"],
    ]


@pytest.mark.parametrize(
    ("sources", "expected_count"),
    [(("", ""), 1), (("A", "B"), 0), (("A", ""), 1), (("", "A"), 1), (("A", "a"), 1)],
)
def test_patient_ids_match_across_manifests_unless_sources_differ(
    image_directory, sources, expected_count
):
    manifests = [
        write_manifest(image_directory / f"{index}.csv", f"{index}.png,17,{source},")
        for index, source in enumerate(sources)
    ]
    assert len(list_leaks(*map(read_samples, manifests))) == expected_count


def test_two_sources_in_one_manifest_do_not_share_patients(image_directory):
    manifest = write_manifest(image_directory / "manifest.csv", "0.png,17,A,", "1.png,17,B,")
    assert list_leaks(read_samples(manifest, [0]), read_samples(manifest, [1])) == []


def test_frames_of_one_file_match_as_same_file(image_directory):
    save_dicom(
        image_directory / "volume",
        np.stack([make_similar_image(seed).convert("L") for seed in (0, 1)]),
    )
    manifest = write_manifest(image_directory / "manifest.csv", "volume,,,0", "volume,,,1")
    assert list_leaks(read_samples(manifest, [0]), read_samples(manifest, [1])) == [
        [0, 0, "same file"]
    ]


@pytest.mark.parametrize("change", ["moved", "edited"])
def test_finds_leaks_after_data_changes(image_directory, tmp_path, change):
    manifest = write_manifest(
        image_directory / "manifest.csv", "0.png,a,,", "1.png,a,,", "duplicate.jpg,,,"
    )
    Identities.from_samples(read_samples(manifest, [0])).write_file(tmp_path / "identities.npz")
    (image_directory / "0.png").unlink()
    make_similar_image(0).save(image_directory / "duplicate.jpg")
    if change == "moved":
        manifest = image_directory.rename(tmp_path / "moved") / "manifest.csv"
    else:
        manifest.write_text(manifest.read_text() + "\n2.png,b,,")
    leaks = find_leaks(
        read_samples(manifest, [1, 2]), Identities.read_file(tmp_path / "identities.npz")
    )
    assert leaks.to_numpy().tolist() == [[0, 0, "same patient"], [1, 0, "same picture"]]


def test_empty_table_has_no_leaks(image_directory):
    manifest = write_manifest(image_directory / "manifest.csv", "0.png,a,,")
    assert list_leaks(read_samples(manifest), read_samples(manifest, [])) == []
    assert list_leaks(read_samples(manifest, []), read_samples(manifest)) == []


def test_rejects_corrupt_or_newer_identities_file(tmp_path):
    np.savez(tmp_path / "identities.npz", format_version=3)
    with pytest.raises(InputError, match="format version 3"):
        Identities.read_file(tmp_path / "identities.npz")
    (tmp_path / "identities.npz").write_bytes(b"truncated")
    with pytest.raises(InputError, match="corrupt"):
        Identities.read_file(tmp_path / "identities.npz")


def test_study_leaks_except_into_identities_that_predate_studies(image_directory, tmp_path):
    manifest = image_directory / "manifest.csv"
    manifest.write_text("image,study,patient\n0.png,s1,a\n1.png,s1,\n2.png,s2,a\n3.png,s3,\n")
    queries, reference = read_samples(manifest, [1, 2, 3]), read_samples(manifest, [0])
    assert list_leaks(queries, reference) == [
        [0, 0, "same patient (study id)"],
        [1, 0, "same patient"],
    ]
    identities = Identities.from_samples(reference)
    replace(identities, patients=identities.patients[:, :8]).write_file(tmp_path / "earlier.npz")
    earlier_identities = Identities.read_file(tmp_path / "earlier.npz")
    assert find_leaks(queries, earlier_identities)["query"].tolist() == [1]
    assert len(identities.add_removed_patients(earlier_identities)) == 1
