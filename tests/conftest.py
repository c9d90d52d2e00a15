import functools
import json
import re
import string
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import medkco
from medkco.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_image_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDKCO_CACHE_DIR", str(tmp_path_factory.mktemp("image-cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real images are not available in ../shared/data")
    return directory


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code or 0, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def synthetic_manifest(tmp_path_factory):
    """120 synthetic images of six classes: 84 train, 12 val and 24 test rows, all with captions."""
    from medkco.data.importers.synthetic import write_synthetic_dataset

    return write_synthetic_dataset(tmp_path_factory.mktemp("synthetic") / "data", image_count=120)


@pytest.fixture(scope="session")
def tiny_text_encoder(tmp_path_factory):
    """A randomly initialized BERT with a vocabulary of fundus pack words and single characters."""
    import torch
    import transformers

    words = set(re.findall("[a-z]+", medkco.load_pack("cfp").model_dump_json().lower()))
    characters = [
        prefix + character
        for prefix in ("", "##")
        for character in string.ascii_lowercase + string.digits
    ]
    vocabulary = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *sorted({*words, *characters, *".,:-"}),
    ]
    directory = tmp_path_factory.mktemp("encoders") / "tiny-bert"
    encoder_dimensions = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), num_hidden_layers=3, **encoder_dimensions
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)
    transformers.BertTokenizer(
        {token: index for index, token in enumerate(vocabulary)}
    ).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_settings(tiny_text_encoder):
    """Settings for a model that requires no download and trains in about two seconds."""
    return {
        "preset": "base",
        "steps": 20,
        "model.image_encoder": "test_resnet",
        "model.text_encoder": str(tiny_text_encoder),
        "model.pretrained": False,
        "model.image_size": 64,
        "model.embedding_size": 32,
        "optimizer.batch_size": 12,
        "optimizer.learning_rate": 2e-3,
        "runtime.device": "cpu",
    }


@pytest.fixture(scope="session")
def frozen_settings(tiny_settings):
    """`tiny_settings` for the `cpu` preset, with a six-block vision transformer."""
    return tiny_settings | {"preset": "cpu", "model.image_encoder": "test_vit"}


@pytest.fixture(scope="session")
def frozen_run(synthetic_manifest, frozen_settings, tmp_path_factory):
    """A finished run of `frozen_settings`, with cataract held out. Treat it as read-only."""
    run_directory = tmp_path_factory.mktemp("runs") / "frozen"
    medkco.train(
        synthetic_manifest,
        "cfp",
        out=run_directory,
        hold_out=["cataract"],
        settings=frozen_settings,
    )
    return run_directory


@pytest.fixture(scope="session")
def tiny_runs(synthetic_manifest, tiny_settings, tmp_path_factory):
    """A finished run of either framework, trained on first use. Treat it as read-only."""

    @functools.cache
    def get_run(framework):
        run_directory = tmp_path_factory.mktemp("runs") / framework
        medkco.train(
            synthetic_manifest,
            "cfp",
            out=run_directory,
            framework=framework,
            settings=tiny_settings,
        )
        return run_directory

    return get_run


@pytest.fixture
def tiny_run(tiny_runs):
    return tiny_runs("clip")


@pytest.fixture(params=["clip", "filip"])
def each_tiny_run(tiny_runs, request):
    return tiny_runs(request.param)
