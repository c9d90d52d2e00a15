"""Tests for loading, validating and extending knowledge packs."""

import pickle
import re
from pathlib import Path

import pytest

from medkco.errors import InputError
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack


@pytest.fixture
def write_pack(tmp_path):
    """Return a function that writes a pack file to `tmp_path` and returns its path."""

    def write_file(text, name="custom.yaml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write_file


def test_built_in_pack_name_is_case_insensitive():
    assert load_pack("CXR").name == "cxr"


def test_unknown_modality_error_includes_suggestion():
    with pytest.raises(InputError, match="Did you mean 'cfp'"):
        load_pack("cpf")


def test_default_pack_has_no_labels_and_no_flip():
    pack = load_pack(None)
    assert (pack.labels, pack.augmentation.flip) == ({}, 0)
    assert (pack.image.size, pack.image.fit) == (224, "pad")


@pytest.mark.parametrize("modality", ["cfp", "oct", "cxr", None])
def test_pack_round_trips_through_json_and_pickle(modality):
    pack = load_pack(modality)
    assert Pack.model_validate(pack.model_dump(mode="json")) == pack
    assert pickle.loads(pickle.dumps(pack)) == pack


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parses_shorthand_values_in_each_encoding(write_pack, encoding):
    text = "training: {learning_rate: 1e-3}\nlabels:\n  Nævus:\n    stage: 1\n    spellings: mole\n"
    pack = load_pack(write_pack(text + "    descriptions:\n", "skin.yaml", encoding))
    assert (pack.name, pack.find("Moles"), pack.training.learning_rate) == ("skin", "Nævus", 0.001)
    assert pack.labels["Nævus"].stage_source == "user"


def test_extends_overrides_only_specified_keys(write_pack):
    pack = load_pack(
        write_pack("""
extends: CFP
image: {size: 256}
labels:
  Glaucoma: {spellings: [GON]}
  AMD: {stage: 3, spellings: senile macula}
  angioid streaks: {stage: 1, kind_of: a disease}
""")
    )
    assert (pack.image.size, pack.augmentation.flip) == (256, 0.5)
    assert pack.find("gon") == "glaucoma"
    assert pack.labels["glaucoma"].stage_source == "paper"
    assert pack.find("ARMD") == pack.find("senile macula") == "age-related macular degeneration"
    amd_label = pack.labels["age-related macular degeneration"]
    assert (amd_label.stage, amd_label.stage_source, len(amd_label.descriptions)) == (3, "user", 3)
    assert pack.labels["angioid streaks"].stage == 1
    assert load_pack("cfp").find("gon") is None


def test_extends_path_is_relative_to_pack_file(write_pack):
    write_pack("labels: {a: {stage: 1}}", "base.yaml")
    pack = load_pack(write_pack("extends: base.yaml\nlabels: {b: {stage: 2}}"))
    assert list(pack.labels) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels: {cyst: {stage: }}", "labels.cyst: the stage is missing"),
        ("labels: {cyst: }", "labels.cyst: the stage is missing"),
        ("labels: {cyst: {stage: 4}}", "labels.cyst.stage: .*1, 2 or 3"),
        ("labels: {cyst: {stage: yes}}", "labels.cyst.stage: .*1, 2 or 3"),
        ("labels: {cyst: {stage: 1, speling: x}}", "labels.cyst.speling: unknown key"),
        ("labels: {cyst: {stage: 1}, Cysts: {stage: 2}}", "'cyst' and 'Cysts' both match"),
        ("extends: oct\nlabels: {x: {stage: 1, spellings: CNV}}", "'x' both match 'CNV'"),
        (
            "extends: oct\nlabels: {AMD: {stage: 1}, ARMD: {stage: 2}}",
            "duplicate entries .* 'ARMD'",
        ),
        ("labels: {cyst: {stage: 1, kind_of: lump}}", "labels.cyst.kind_of: .*'lump'"),
        ("labels: {a: {stage: 1, kind_of: b}, b: {stage: 1, kind_of: a}}", "cycle: a > b > a"),
        ("labels: {normal: {stage: 2, spellings: [NO]}}", "labels.normal.spellings.0: .*quotes"),
        ("labels: {NO: {stage: 2}}", "unquoted NO.*quotes"),
        ("labels: {007: {stage: 2}}", "as 7, not as a string"),
        ("templates: [a photograph]", "templates.0: .*exactly one {}"),
        ("templates: []", "templates: .*at least 1"),
        ("augmentation: {scale: [1.1, 0.9]}", "augmentation.scale: .*min <= max"),
        ("format_version: 2\nfuture_key: 1", "format_version 2 is newer"),
        ("extends: custom.yaml", "cycle"),
        ("extends: missing.yaml", "extends 'missing.yaml'"),
    ],
)
def test_error_names_file_and_key(write_pack, text, message):
    with pytest.raises(InputError, match=message) as error:
        load_pack(write_pack(text))
    assert "custom.yaml" in str(error.value)


def test_documented_example_packs_load(write_pack):
    manual = (Path(__file__).parents[2] / "docs" / "packs.md").read_text(encoding="utf-8")
    standalone_pack, derived_pack = (
        load_pack(write_pack(text)) for text in re.findall(r"```yaml\n([^`]+)", manual)
    )
    assert (standalone_pack.find("MEL"), derived_pack.find("GON")) == ("melanoma", "glaucoma")
