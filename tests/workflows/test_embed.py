import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sample_images import save_dicom, save_nifti

import medkco
from medkco.workflows.embed import embed


def read_embedding_matrix(path):
    return np.stack(pd.read_parquet(path)["vector"])


def test_preserves_order_of_manifests_files_and_directories(
    cli, each_tiny_run, synthetic_manifest, tmp_path
):
    image_directory, output_path = (
        synthetic_manifest.parent / "images",
        tmp_path / "embeddings.parquet",
    )
    sources = [image_directory / "synthetic-0003.jpg", synthetic_manifest, image_directory]
    result = cli(
        "embed", each_tiny_run, *sources, "--split=val", "--out", output_path, "--json"
    ).json()
    assert result["vectors"] == 1 + 12 + 120
    table = pd.read_parquet(output_path)
    assert table["split"].tolist() == [""] + ["val"] * 12 + [""] * 120
    expected = medkco.load(each_tiny_run).embed_images(table["image"])
    assert np.allclose(read_embedding_matrix(output_path), expected, atol=1e-5)


def test_writes_multiple_row_groups(tiny_run, synthetic_manifest, tmp_path, monkeypatch):
    monkeypatch.setattr("medkco.workflows.embed._MIN_ROW_GROUP_SIZE", 100)
    monkeypatch.setattr("medkco.models.encoding._CPU_BATCH_PIXEL_COUNT", 128 * 64**2)
    embed(tiny_run, [synthetic_manifest] * 3, tmp_path / "embeddings.parquet")
    assert pq.ParquetFile(tmp_path / "embeddings.parquet").num_row_groups == 3
    first_copy, _, last_copy = np.split(read_embedding_matrix(tmp_path / "embeddings.parquet"), 3)
    assert np.allclose(first_copy, last_copy, atol=1e-5)


def test_half_precision_approximates_full_precision(tiny_run, synthetic_manifest, tmp_path):
    paths = {half: tmp_path / f"{half}.parquet" for half in (False, True)}
    for half, path in paths.items():
        embed(tiny_run, synthetic_manifest, path, split="val", half=half)
    assert np.vecdot(*map(read_embedding_matrix, paths.values())).min() > 0.99


def test_failure_leaves_no_file_and_existing_file_is_rejected(
    tiny_run, synthetic_manifest, tmp_path
):
    corrupt_path, output_path = tmp_path / "damaged.png", tmp_path / "out" / "embeddings.parquet"
    corrupt_path.write_text("not an image")
    with pytest.raises(medkco.InputError, match=r"damaged\.png"):
        embed(tiny_run, [synthetic_manifest, corrupt_path], output_path)
    assert not list(output_path.parent.glob("*"))
    assert (
        embed(tiny_run, [synthetic_manifest, corrupt_path], output_path, drop_unreadable=True)
        == 120
    )
    with pytest.raises(medkco.InputError, match="already exists"):
        embed(tiny_run, synthetic_manifest, output_path)


def test_pools_interleaved_studies_across_row_groups(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr("medkco.workflows.embed._MIN_ROW_GROUP_SIZE", 2)
    monkeypatch.setattr("medkco.models.encoding._CPU_BATCH_PIXEL_COUNT", 4 * 64**2)
    images = np.random.default_rng(0).integers(0, 256, (14, 8, 8, 3), np.uint8)
    studies = np.array(list("cacbaaacaaaadc"))
    table = pd.DataFrame({"image": list(images), "study": studies, "labels": "normal"})
    model = medkco.load(tiny_run)
    assert embed(model, table, tmp_path / "a.parquet", per="study", where="study != d") == 3
    rows = pd.read_parquet(tmp_path / "a.parquet")
    assert rows[["study", "image_count"]].to_numpy().tolist() == [["c", 4], ["a", 8], ["b", 1]]
    sums = np.stack([model.embed_images(images[studies == name]).sum(axis=0) for name in "cab"])
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    assert np.allclose(np.stack(rows["vector"]), expected, atol=1e-5)


def test_volume_has_one_embedding_in_any_format(cli, tiny_run, tmp_path):
    slices = np.random.default_rng(0).integers(0, 2, (5, 12, 10), np.uint8) * 255
    save_nifti(tmp_path / "a.nii", slices.T[::-1, ::-1])
    save_nifti(tmp_path / "b.nii.gz", slices.T[::-1, ::-1], orientation=[[2, -1], [0, 1], [1, -1]])
    save_dicom(tmp_path / "c.dcm", slices)
    for index, pixels in enumerate(slices):
        orientation = {"Modality": "MR", "ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}
        save_dicom(tmp_path / f"d{-index}", pixels.T.copy(), StudyInstanceUID="1.2", **orientation)
    output_path = tmp_path / ".embeddings.parquet"
    result = cli("embed", tiny_run, tmp_path, "--per=study", "--out", output_path, "--json")
    assert result.json()["vectors"] == 4
    assert pd.read_parquet(output_path)["frame"].tolist() == [2, 2, 2, -1]
    results = medkco.ImageIndex(tiny_run, output_path).search(image=tmp_path / "a.nii")
    assert results["similarity"].tolist() == pytest.approx([1] * 4, abs=1e-6)
    assert np.ptp(read_embedding_matrix(output_path), axis=0).max() < 1e-5


def test_where_requires_manifests(tiny_run, tmp_path):
    with pytest.raises(medkco.InputError, match="every source must be a manifest"):
        embed(tiny_run, np.zeros((8, 8)), tmp_path / "a.parquet", where="site == north")
