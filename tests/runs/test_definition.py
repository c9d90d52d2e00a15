"""Tests of the compatibility check that `train` applies before it resumes a stored run."""

import json
import shutil
from contextlib import contextmanager

import pytest

import medkco
from medkco import InputError, TrainingStopped
from medkco.knowledge.pack import Pack
from medkco.training.pretraining.task import PretrainingTask

USER_PACK = "extends: cfp\nlabels:\n  glaucoma: {stage: 1}\n"


@contextmanager
def edit_metadata(run):
    metadata = run.read_metadata()
    yield metadata
    (run.path / "run.json").write_text(json.dumps(metadata))


def convert_to_format_3(run):
    with edit_metadata(run) as metadata:
        metadata["format_version"] = 3
        del metadata["input_digests"], metadata["started_with"]["pack_source"]
        for key in ("label_captions", "use_studies", "hold_out_separated_terms"):
            del metadata["settings"]["data"][key]


def change_built_in_pack(monkeypatch):
    content = medkco.load_pack("cfp").model_dump(mode="json")
    content["labels"]["drusen"]["kind_of"] = ["glaucoma"]
    pack = Pack.model_validate(content)
    monkeypatch.setattr("medkco.knowledge.loading._load_built_in_pack", lambda name: pack)


@pytest.fixture
def create_unfinished_run(train_model, monkeypatch):
    """Return a function that creates a run with a checkpoint and without a model."""

    def stop_training(task):
        raise TrainingStopped("stopped")

    def create_unfinished_run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(PretrainingTask, "save_model", stop_training)
            with pytest.raises(TrainingStopped):
                train_model(*arguments)

    return create_unfinished_run


def test_resumes_after_fields_with_defaults_are_added_to_schemas(
    create_unfinished_run, train_model, run, capsys
):
    create_unfinished_run()
    with edit_metadata(run) as metadata:
        del (
            metadata["settings"]["curriculum"]["clusters"],
            metadata["pack"]["labels"]["normal"]["kind_of"],
        )
    with pytest.raises(InputError, match=r"curriculum\.clusters was 20 and is now 3"):
        train_model(settings={"curriculum.clusters": 3})
    train_model()
    assert "Resuming at step 2" in capsys.readouterr().err
    assert run.is_finished


@pytest.mark.parametrize("format_version", [3, 5])
@pytest.mark.parametrize("is_extended", [False, True])
def test_resumes_with_stored_pack_after_built_in_pack_changes(
    create_unfinished_run, train_model, run, tmp_path, monkeypatch, is_extended, format_version
):
    (tmp_path / "pack.yaml").write_text(USER_PACK)
    modality = tmp_path / "pack.yaml" if is_extended else "cfp"
    expected = medkco.load_pack(modality).model_dump()
    create_unfinished_run(modality)
    if format_version == 3:
        convert_to_format_3(run)
    change_built_in_pack(monkeypatch)
    train_model(modality)
    assert medkco.load(run.path).pack.model_dump() == expected


@pytest.mark.parametrize("format_version", [3, 5])
def test_rejects_changed_pack_file(train_model, run, tmp_path, format_version):
    path = tmp_path / "pack.yaml"
    path.write_text(USER_PACK)
    train_model(path)
    if format_version == 3:
        convert_to_format_3(run)
    for content in (USER_PACK.replace("1", "2"), "extends: cfp\n"):
        path.write_text(content)
        with pytest.raises(InputError, match=r"glaucoma\.stage was 1"):
            train_model(path)


def test_built_in_pack_does_not_match_pack_file_of_same_name(train_model, tmp_path):
    (tmp_path / "cfp.yaml").write_text(USER_PACK)
    train_model(tmp_path / "cfp.yaml")
    with pytest.raises(InputError, match=r"glaucoma\.stage was 1"):
        train_model("cfp")


@pytest.mark.parametrize("key", ["model.start_from", "curriculum.ranker", "model.text_encoder"])
def test_rejects_replaced_weights(train_model, run, tiny_run, tiny_text_encoder, tmp_path, key):
    source = tiny_text_encoder if key == "model.text_encoder" else tiny_run / "model"
    directory = shutil.copytree(source, tmp_path / "input")
    settings = {key: str(directory), "model.pretrained": key == "model.start_from"}
    train_model(settings=settings)
    (directory / "README.md").write_text("unrelated")
    assert train_model(settings=settings).pairs_per_second is None

    weights = bytearray((directory / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (directory / "model.safetensors").write_bytes(weights)
    with pytest.raises(InputError, match=f"the files of {key} have changed"):
        train_model(settings=settings)
    convert_to_format_3(run)
    assert train_model(settings=settings).pairs_per_second is None


def test_rejects_run_directory_of_other_run_type(train_model, run, tiny_run, synthetic_manifest):
    with pytest.raises(InputError, match="contains a pretraining run, not a captioner run"):
        medkco.train_captioner(tiny_run, synthetic_manifest, out=tiny_run)
    settings = {"decoder": {"layers": 1, "width": 16, "heads": 2}, "runtime.device": "cpu"}
    medkco.train_captioner(tiny_run, synthetic_manifest, out=run.path, steps=1, settings=settings)
    with pytest.raises(InputError, match="contains a captioner run, not a pretraining run"):
        train_model()
