from types import SimpleNamespace

import pytest
import torch

from medkco.captioning.guidance import BeamCache, ConceptGuidance


def run_uniform_decoder(input_ids, **_):
    return SimpleNamespace(logits=torch.zeros(len(input_ids), 1, 3))


def test_amplifies_plausible_tokens_of_reports_with_concepts():
    has_concepts = torch.tensor([True, False])
    guidance = ConceptGuidance(run_uniform_decoder, torch.zeros(2, 1, 4), None, has_concepts, 2)
    scores = torch.tensor([0.64, 0.32, 0.04]).log().expand(4, 3)
    # The first weight is 2, so the ratio of 2 is cubed. 0.04 is below a tenth of the maximum.
    expected = [[8 / 9, 1 / 9, 0]] * 2 + [[0.64, 0.32, 0.04]] * 2
    torch.testing.assert_close(guidance(torch.zeros(4, 1), scores).exp(), torch.tensor(expected))
    ratio = guidance(torch.zeros(4, 2), scores)[0, :2].diff().neg().exp()
    assert ratio.item() == pytest.approx(2 ** (1 + 2 * 0.9), rel=1e-5)


def test_follower_cache_is_reordered_with_the_beams():
    follower, states = BeamCache(), torch.arange(3.0).view(3, 1, 1, 1)
    follower.self_attention_cache.update(states, states, 0)
    BeamCache(follower).reorder_cache(torch.tensor([2, 2, 0]))
    assert follower.self_attention_cache.layers[0].keys.flatten().tolist() == [2, 2, 0]
