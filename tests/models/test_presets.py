"""One training step with each preset's architecture, randomly initialized to avoid downloads."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import medkco
from medkco.settings.recipes import FROZEN_PRESETS, PRESETS, resolve_settings

BERT_HIDDEN_SIZES = {
    "emilyalsentzer/Bio_ClinicalBERT": 768,
    "google/bert_uncased_L-2_H-128_A-2": 128,
    "sentence-transformers/all-MiniLM-L6-v2": 384,
}
ATTENTION_HEAD_DIM = 64


def write_bert_config(output_directory, hidden_size, tokenizer_directory):
    """Write the config and tokenizer of a two-layer BERT with a small vocabulary."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_directory)
    tokenizer.save_pretrained(output_directory)
    transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=4 * hidden_size,
        num_attention_heads=hidden_size // ATTENTION_HEAD_DIM,
        num_hidden_layers=2,
    ).save_pretrained(output_directory)


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_architecture_trains_one_step(
    preset, synthetic_manifest, tiny_text_encoder, tmp_path
):
    preset_settings = resolve_settings({"preset": preset}, medkco.load_pack("cfp"))
    model_settings, loss_settings = preset_settings.model, preset_settings.loss
    architecture = model_settings.image_encoder.removeprefix("timm/")
    hidden_size = BERT_HIDDEN_SIZES[model_settings.text_encoder]
    write_bert_config(tmp_path / "bert", hidden_size, tiny_text_encoder)
    rows = pd.read_csv(synthetic_manifest).head(4)
    settings = {
        "preset": preset,
        "model.image_encoder": architecture,
        "model.text_encoder": str(tmp_path / "bert"),
        "model.pretrained": False,
        "model.normalize_pixels": model_settings.normalize_pixels,
        "model.image_size": 64,
        # With only refuted negatives, a batch of size 4 can have a loss of zero.
        "loss.negatives": "all",
        "curriculum.descriptions": False,
        "optimizer.batch_size": 4,
        "runtime.device": "cpu",
    }
    image_root, run_directory = synthetic_manifest.parent, tmp_path / "run"

    medkco.train(rows, "cfp", out=run_directory, steps=1, settings=settings, image_root=image_root)

    model = medkco.load(run_directory, device="cpu")
    config = model.network.config
    assert config.image.architecture == architecture
    assert config.text.architecture["hidden_size"] == hidden_size
    # Biases are initialized to zero, so a nonzero one shows that the step updated its tower.
    image_encoder, is_trained = model.network.image.encoder, preset not in FROZEN_PRESETS
    normalization = image_encoder.bn1 if is_trained else image_encoder.norm
    assert torch.any(normalization.bias != 0) == is_trained
    assert torch.any(model.network.text.encoder.embeddings.LayerNorm.bias != 0) == is_trained
    assert model.network.compute_scale().item() != pytest.approx(
        1 / loss_settings.temperature, 1e-5
    )
    assert np.isfinite(model.logits([image_root / rows["image"][0]], ["drusen", "normal"])).all()
