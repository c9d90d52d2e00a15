import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file, save_file

import medkco
from medkco.data.batching.tokens import Tokens, tokenize_texts
from medkco.errors import InputError
from medkco.models.optimizations.dropout import replace_dropout
from medkco.models.towers.transformers_loading import (
    build_text_encoder,
    load_encoder_and_tokenizer,
    load_text_encoder,
)
from medkco.models.towers.transformers_text import TransformersTextTower

DIMENSIONS = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
ENCODER_CONFIGS = [
    transformers.RobertaConfig(intermediate_size=16, **DIMENSIONS),
    transformers.DistilBertConfig(hidden_dim=16, **DIMENSIONS),
    transformers.AlbertConfig(intermediate_size=16, embedding_size=8, **DIMENSIONS),
    transformers.DebertaV2Config(intermediate_size=16, **DIMENSIONS),
    transformers.T5Config(d_ff=16, d_kv=8, **DIMENSIONS),
    transformers.GPT2Config(**DIMENSIONS),
]


def build_tower(encoder):
    replace_dropout(encoder)
    return TransformersTextTower(encoder, 8, per_token=False).eval()


def test_text_embedding_is_independent_of_its_batch(each_tiny_run):
    model = medkco.load(each_tiny_run)
    other_texts = ["drusen " * word_count for word_count in (1, 300, 5, 90, 200, 2)]
    expected = model.embed_texts(["hard exudates"])
    actual = model.embed_texts([*other_texts, "hard exudates"])[-1:]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_pools_hidden_states_1_2_and_last(tiny_run):
    model = medkco.load(tiny_run, device="cpu")
    tower = model.network.text
    token_ids = torch.tensor([model.tokenizer.encode("macular scar").ids])
    hidden_states = tower.encoder(token_ids, output_hidden_states=True).hidden_states
    pooled_state = torch.cat([hidden_states[1], hidden_states[2], hidden_states[3]]).mean(
        dim=(0, 1)
    )
    expected = F.normalize(tower.projection.weight @ pooled_state, dim=0).detach()
    np.testing.assert_allclose(model.embed_texts(["macular scar"])[0], expected, atol=1e-6)


@pytest.mark.parametrize("encoder_config", ENCODER_CONFIGS, ids=lambda config: config.model_type)
def test_other_architectures_ignore_padding_and_rebuild_from_config(encoder_config, tmp_path):
    transformers.AutoModel.from_config(encoder_config).save_pretrained(tmp_path)
    encoder, config = load_text_encoder(str(tmp_path), pretrained=True)
    tower = build_tower(encoder)
    token_ids = torch.arange(2, 14).view(2, 6)
    padded_batch, unpadded_text = Tokens(token_ids, (6, 3)), Tokens(token_ids[1:, :3], (3,))

    torch.testing.assert_close(tower(padded_batch)[1], tower(unpadded_text)[0])
    assert all(tower.get_layer_groups())
    rebuilt_tower = build_tower(build_text_encoder(config))
    rebuilt_tower.load_state_dict(tower.state_dict())
    assert torch.equal(rebuilt_tower(padded_batch), tower(padded_batch))


def test_rejects_a_checkpoint_with_mismatched_keys(tiny_text_encoder, tmp_path):
    weights = load_file(tiny_text_encoder / "model.safetensors")
    renamed_weights = {f"other.{key}": tensor for key, tensor in weights.items()}
    save_file(renamed_weights, tmp_path / "model.safetensors")
    transformers.AutoConfig.from_pretrained(tiny_text_encoder).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"is missing \d+ of its weights"):
        load_text_encoder(str(tmp_path), pretrained=True)


@pytest.mark.parametrize(
    ("model_type", "expected_length"), [("bert", 12), ("roberta", 10), ("mpnet", 10), ("gpt2", 12)]
)
def test_long_text_with_tokens_beyond_the_embedding_matrix_is_encoded(
    model_type, expected_length, tiny_text_encoder, tmp_path
):
    directory = shutil.copytree(tiny_text_encoder, tmp_path / "encoder")
    transformers.AutoConfig.for_model(
        model_type, max_position_embeddings=12, intermediate_size=16, **DIMENSIONS
    ).save_pretrained(directory)
    encoder, config, tokenizer = load_encoder_and_tokenizer(
        str(directory), pretrained=False, max_tokens=64
    )
    tokens = tokenize_texts(tokenizer, ["retina " * 20, "vessels " * 20])
    assert tokens.lengths == (expected_length, expected_length)
    assert tokens.ids[:, 1].min() > DIMENSIONS["vocab_size"]
    embeddings = build_tower(encoder)(tokens)
    assert not torch.allclose(embeddings[0], embeddings[1], atol=1e-3)
    build_text_encoder(config).load_state_dict(encoder.state_dict())


def test_loads_a_checkpoint_without_its_decoder(tmp_path):
    saved_model = transformers.T5EncoderModel(transformers.T5Config(d_ff=16, d_kv=8, **DIMENSIONS))
    saved_model.save_pretrained(tmp_path)
    encoder, config = load_text_encoder(str(tmp_path), pretrained=True)
    torch.testing.assert_close(encoder.state_dict(), saved_model.encoder.state_dict())
    build_text_encoder(config).load_state_dict(encoder.state_dict())


@pytest.mark.parametrize(
    ("model_type", "fields", "cause"),
    [
        ("vit", {}, "its input is pixel_values"),
        ("fnet", {}, "padding changes its output"),
        ("bert", {"limit": float("inf")}, "cannot store its config"),
    ],
)
def test_rejects_an_unusable_architecture(model_type, fields, cause, tmp_path):
    transformers.AutoConfig.for_model(
        model_type, intermediate_size=16, **DIMENSIONS, **fields
    ).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=cause):
        load_text_encoder(str(tmp_path), pretrained=False)
