import numpy as np
import pytest
import torch
import transformers

import medkco
from medkco.data.batching.tokens import Tokens
from medkco.models.optimizations.dropout import FastDropout
from medkco.models.optimizations.packing import enable_packed_attention, group_by_length
from medkco.models.towers.transformers_text import TransformersTextTower


def test_splits_groups_only_if_saved_padding_exceeds_the_cost():
    lengths = np.array([10] * 20 + [12] * 5 + [100] * 10 + [250])
    assert list(map(len, group_by_length(lengths[::-1], group_cost=300))) == [25, 10, 1]
    assert list(map(len, group_by_length(lengths, group_cost=10_000))) == [36]


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize("attention_dropout", [0, 1e-12], ids=["fused", "eager"])
def test_packed_embeddings_and_gradients_match_padded(per_token, attention_dropout):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=attention_dropout,
    )
    encoder = transformers.BertModel(config, add_pooling_layer=False)
    assert enable_packed_attention(encoder)
    tower = TransformersTextTower(encoder, 8, per_token=per_token, use_packing=True)
    parameters = list(tower.parameters())
    for parameter in parameters:  # The default initialization would make attention uniform.
        torch.nn.init.normal_(parameter, std=0.5)
    lengths, token_ids = (3, 200, 1, 40, 3, 41, 5), torch.randint(1, 50, (7, 205))

    packed_embeddings = tower(Tokens(token_ids, lengths))
    padded_embeddings = tower.encode_padded(
        token_ids, torch.arange(205) < torch.tensor(lengths)[:, None]
    )

    torch.testing.assert_close(packed_embeddings, padded_embeddings)
    output_gradient = torch.randn(packed_embeddings.shape)
    torch.testing.assert_close(
        torch.autograd.grad(packed_embeddings, parameters, output_gradient),
        torch.autograd.grad(padded_embeddings, parameters, output_gradient),
        atol=1e-5,
        rtol=0,
    )


def test_loaded_bert_tower_uses_packing_and_fast_dropout(tiny_run):
    tower = medkco.load(tiny_run).network.text
    assert tower.use_packing
    assert isinstance(tower.encoder.embeddings.dropout, FastDropout)
