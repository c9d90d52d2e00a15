"""Micro-batching, compilation and data parallelism produce the gradients of the unsplit batch."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import medkco

FRAMEWORK_RECIPE_CASES = [("clip", "default"), ("filip", "default"), ("clip", "cl-log")]


def compute_first_gradients(manifest, run_directory, settings):
    """Train for one step, and return the gradients before clipping, by parameter index."""
    gradients = {}
    clip_gradients = torch.nn.utils.clip_grad_norm_

    def record_and_clip(parameters, max_norm):
        parameters = list(parameters)
        gradients.update(
            (index, parameter.grad.clone())
            for index, parameter in enumerate(parameters)
            if parameter.grad is not None
        )
        return clip_gradients(parameters, max_norm)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.utils, "clip_grad_norm_", record_and_clip)
        medkco.train(manifest, "cfp", out=run_directory, steps=1, settings=settings)
    return gradients


@pytest.fixture(scope="module")
def case_settings(tiny_settings, tiny_text_encoder, tmp_path_factory):
    """The settings of each case, with towers that have no batch normalization and no dropout."""
    encoder_directory = shutil.copytree(
        tiny_text_encoder, tmp_path_factory.mktemp("no-dropout") / "bert"
    )
    config = json.loads((encoder_directory / "config.json").read_text())
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (encoder_directory / "config.json").write_text(json.dumps(config))
    base_settings = tiny_settings | {
        "model.image_encoder": "test_vit",
        "model.text_encoder": str(encoder_directory),
        "optimizer.batch_size": 48,
        "runtime.precision": "fp32",
    }
    return [
        base_settings | {"model.framework": framework, "recipe": recipe}
        for framework, recipe in FRAMEWORK_RECIPE_CASES
    ]


@pytest.fixture(scope="module")
def expected_gradients(case_settings, synthetic_manifest, tmp_path_factory):
    return [
        compute_first_gradients(synthetic_manifest, tmp_path_factory.mktemp("reference"), settings)
        for settings in case_settings
    ]


def assert_gradients_close(actual, expected_gradients):
    assert max(gradient.abs().max() for gradient in expected_gradients.values()) > 1e-2
    torch.testing.assert_close(actual, expected_gradients, atol=1e-5, rtol=0)


def test_micro_batches_match_full_batch(
    case_settings, expected_gradients, synthetic_manifest, tmp_path
):
    for index, settings in enumerate(case_settings):
        settings = settings | {"runtime.micro_batch": 5}
        assert_gradients_close(
            compute_first_gradients(synthetic_manifest, tmp_path / str(index), settings),
            expected_gradients[index],
        )


def test_compiled_image_tower_matches_eager_mode(
    case_settings, expected_gradients, synthetic_manifest, tmp_path
):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    with torch.compiler.set_stance(force_backend=record_graph):
        settings = case_settings[0] | {"runtime.compile": True}
        assert_gradients_close(
            compute_first_gradients(synthetic_manifest, tmp_path, settings), expected_gradients[0]
        )
    assert len(graphs) == 1


def test_two_processes_match_single_process(
    case_settings, expected_gradients, run_two_processes, synthetic_manifest, tmp_path
):
    all_settings = case_settings + [
        settings | {"runtime.micro_batch": 7} for settings in case_settings
    ]
    all_settings.append(case_settings[0] | {"runtime.static_shapes": True})
    all_gradients = [*expected_gradients, *expected_gradients, expected_gradients[0]]
    run_two_processes(__file__, synthetic_manifest, tmp_path, json.dumps(all_settings))
    for rank in (0, 1):
        for actual, expected in zip(
            torch.load(tmp_path / f"{rank}.pt"), all_gradients, strict=True
        ):
            assert_gradients_close(actual, expected)


if __name__ == "__main__":
    manifest, output_directory = sys.argv[1], Path(sys.argv[2])
    torch.distributed.init_process_group("gloo")
    gradients = [
        compute_first_gradients(manifest, output_directory / str(index), settings)
        for index, settings in enumerate(json.loads(sys.argv[3]))
    ]
    torch.save(gradients, output_directory / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.destroy_process_group()
