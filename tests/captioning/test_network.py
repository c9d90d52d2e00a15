import numpy as np
import pytest
import torch
import torch.nn.functional as F

from medkco.captioning import network as network_module
from medkco.captioning.network import CaptionerConfig, CaptionNetwork
from medkco.data.batching.tokens import Tokens

BOUNDARY_ID = 9


def build_network(architecture="test_resnet", arguments=None, max_tokens=12):
    torch.manual_seed(0)
    config = CaptionerConfig(
        image={
            "origin": architecture,
            "architecture": architecture,
            "arguments": arguments or {},
            "input": {"size": 64},
        },
        decoder={"layers": 2, "width": 16, "heads": 2, "max_tokens": max_tokens},
        vocabulary_size=BOUNDARY_ID,
    )
    network = CaptionNetwork(config).eval().requires_grad_(False)
    # Larger weights make the output depend on both the image and the preceding tokens.
    for parameter in network.decoder.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.3)
    return network


def compute_unbatched_loss(network, patch_features, target_ids):
    memory, _ = network._compute_memory(patch_features[None], [1])
    input_ids = torch.tensor([[BOUNDARY_ID, *target_ids[:-1]]])
    logits = network.decoder(input_ids, encoder_hidden_states=memory, use_cache=False).logits[0]
    return F.cross_entropy(logits, torch.tensor(target_ids), reduction="sum")


@pytest.mark.parametrize(
    ("architecture", "arguments", "patch_count"),
    [("test_resnet", {}, 4), ("test_vit", {"img_size": 64}, 16)],
)
def test_patch_features_exclude_the_class_token(architecture, arguments, patch_count):
    network = build_network(architecture, arguments)
    patch_features = network.compute_patch_features(torch.rand(2, 3, 64, 64))
    assert patch_features.shape[:2] == (2, patch_count)
    assert len(network.generate_token_ids(patch_features, [1, 1], 3)) == 2


@pytest.mark.parametrize("pass_cost", [0, 1000])
def test_loss_includes_end_tokens_and_excludes_padding(monkeypatch, pass_cost):
    monkeypatch.setattr(network_module, "_CPU_PASS_COST", pass_cost)
    network = build_network(max_tokens=6)
    patch_features = torch.randn(3, network.patch_count, network.feature_dim)
    reports = [[3, 0, 4], [1, 2, 3, 4, 5, 6], [7]]
    # The second report has the maximum length, so it may be truncated and has no end token.
    targets = [[3, 0, 4, BOUNDARY_ID], [1, 2, 3, 4, 5, 6], [7, BOUNDARY_ID]]
    expected = sum(
        compute_unbatched_loss(network, features, target_ids)
        for features, target_ids in zip(patch_features, targets, strict=True)
    )
    padded_ids = torch.tensor([token_ids + [0] * (6 - len(token_ids)) for token_ids in reports])
    torch.testing.assert_close(
        network(patch_features, Tokens(padded_ids, (3, 6, 1)), [1] * 3), expected
    )
    assert np.array_equal(network.count_targets((3, 6, 1)), [4, 6, 2])


@pytest.mark.parametrize("beam_count", [1, 3])
def test_cached_batched_decoding_matches_uncached_decoding(beam_count):
    network = build_network()
    patch_features = torch.randn(8, network.patch_count, network.feature_dim)
    sequences = network.generate_token_ids(patch_features, [1] * 8, beam_count)
    assert len(set(map(tuple, sequences))) > 1
    for features, token_ids in zip(patch_features, sequences, strict=True):
        [expected_ids] = network.decoder.generate(
            torch.tensor([[BOUNDARY_ID]]),
            encoder_hidden_states=network._compute_memory(features[None], [1])[0],
            use_cache=False,
            num_beams=beam_count,
            min_new_tokens=1,
            max_new_tokens=12,
            no_repeat_ngram_size=network_module._NO_REPEAT_NGRAM_SIZE,
        ).tolist()
        assert token_ids == [token_id for token_id in expected_ids if token_id != BOUNDARY_ID]


def test_studies_of_different_sizes_are_independent_of_padding_and_image_order():
    network = build_network()
    features = torch.randn(3, network.patch_count, network.feature_dim)
    tokens = Tokens(torch.tensor([[1, 2, 3], [4, 5, 0]]), (3, 2))
    studies = [features[:1], features[[2, 1]]]

    expected_loss = sum(
        network(study, tokens.select_rows([index]), [len(study)])
        for index, study in enumerate(studies)
    )
    torch.testing.assert_close(network(features, tokens, [1, 2]), expected_loss)
    assert network.generate_token_ids(features, [1, 2], 3) == [
        network.generate_token_ids(study, [len(study)], 3)[0] for study in studies
    ]
