import pytest

from medkco.errors import InputError
from medkco.knowledge.loading import load_pack
from medkco.workflows.draft_pack import draft_pack


@pytest.fixture
def manifest(tmp_path):
    path = tmp_path / "manifest.csv"
    path.write_text(
        "image,labels,negative\n"
        "a.png,Melanoma;glaucoma,\n"
        "b.png,melanoma,NO\n"
        "c.png,melanoma,type: {A} #1\n"
    )
    return path


def complete_and_load_pack(path):
    path.write_text(path.read_text().replace("    stage:\n", "    stage: 2\n"))
    return load_pack(path)


def test_draft_loads_only_after_stages_are_set(manifest, tmp_path):
    output_path = tmp_path / "skin.yaml"
    draft_pack(manifest, output_path)
    assert '"melanoma":  # 3 rows\n' in output_path.read_text()
    with pytest.raises(InputError, match=r"labels\.melanoma: the stage is missing"):
        load_pack(output_path)
    assert set(complete_and_load_pack(output_path).labels) == {
        "melanoma",
        "glaucoma",
        "NO",
        "type: {A} #1",
    }


def test_draft_omits_labels_of_base_pack(cli, manifest, tmp_path):
    output_path = tmp_path / "extension.yaml"
    assert cli("draft-pack", manifest, "--out", output_path, "--extends", "CFP").status == 0
    added_labels = (
        complete_and_load_pack(output_path).labels.keys() - load_pack("cfp").labels.keys()
    )
    assert added_labels == {"melanoma", "NO", "type: {A} #1"}
    assert load_pack(output_path).labels["glaucoma"].stage == 3


def test_base_pack_path_is_relative_to_draft(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draft_pack(manifest, "base.yaml")
    base_pack = complete_and_load_pack(tmp_path / "base.yaml")
    assert draft_pack(manifest, "packs/extension.yaml", extends="base.yaml") == []
    assert load_pack("packs/extension.yaml").labels == base_pack.labels


def test_does_not_overwrite_existing_file(manifest):
    original_text = manifest.read_text()
    with pytest.raises(InputError, match="already exists"):
        draft_pack(manifest, manifest)
    assert manifest.read_text() == original_text


def test_rejects_manifest_without_labels(tmp_path):
    (tmp_path / "captions.csv").write_text("image,caption\na.png,A mole.\n")
    with pytest.raises(InputError, match="omit --modality"):
        draft_pack(tmp_path / "captions.csv", tmp_path / "pack.yaml")
