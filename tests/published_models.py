"""Tiny, randomly initialized models in the formats of transformers and open_clip."""

import io
import json
import string

import numpy as np
import sentencepiece
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

TEXTS = ["normal!", "Mild retinopathy, patient's C/D ratio > 0.7.", "drusen near the macula " * 20]
_DIMENSIONS = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def make_images():
    """Return noise images of several aspect ratios, one of them grayscale with a black border."""
    rng = np.random.default_rng(0)
    shapes = [(64, 64, 3), (45, 130, 3), (301, 200, 3), (20, 27, 3), (60, 90)]
    arrays = [rng.integers(0, 256, shape, dtype=np.uint8) for shape in shapes]
    arrays[-1][-30:] = 0
    return [Image.fromarray(array) for array in arrays]


def write_transformers_model(directory, model_type):
    directory.mkdir()
    torch.manual_seed(0)
    vision_config = {**_DIMENSIONS, "image_size": 32, "patch_size": 8}
    if model_type == "clip":
        symbols = [symbol + end for end in ("", "</w>") for symbol in sorted(ByteLevel.alphabet())]
        tokenizer = transformers.CLIPTokenizer(
            _index_tokens([*symbols, "<|startoftext|>", "<|endoftext|>"])
        )
        processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    elif model_type == "siglip":
        tokenizer = _train_siglip_tokenizer(directory / "spiece.model")
        processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2)
    else:
        special_tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁"]
        tokenizer = transformers.Siglip2Tokenizer(
            _index_tokens([*special_tokens, *string.printable])
        )
        processor = transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=16)
        vision_config = {**_DIMENSIONS, "num_patches": 16, "patch_size": 4}
    text_config = {
        **_DIMENSIONS,
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 64,
        **{
            f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
            for name in ("bos", "eos", "pad")
        },
    }
    config = transformers.AutoConfig.for_model(
        model_type, text_config=text_config, vision_config=vision_config, projection_dim=24
    )
    model = transformers.AutoModel.from_config(config)
    if model_type != "clip":
        torch.nn.init.constant_(model.logit_scale, 4.76)
        torch.nn.init.constant_(model.logit_bias, -12.9)
    for component in (model, tokenizer, processor):
        component.save_pretrained(directory)
    return directory


@torch.no_grad()
def run_transformers_model(directory, images, texts):
    """Return the image embeddings, text embeddings and logits that transformers computes."""
    processor = transformers.AutoProcessor.from_pretrained(directory)
    model = transformers.AutoModel.from_pretrained(directory)
    max_length = model.config.text_config.max_position_embeddings
    output = model(
        **processor.image_processor(images, return_tensors="pt", do_convert_rgb=True),
        **processor.tokenizer(
            texts, padding="max_length", max_length=max_length, truncation=True, return_tensors="pt"
        ),
    )
    return output.image_embeds, output.text_embeds, output.logits_per_image


def write_open_clip_model(directory, kind, text_encoder):
    """Write a model of the `kind` "vit", "resnet", "biomed" (as BiomedCLIP) or "siglip"."""
    import open_clip

    directory.mkdir()
    torch.manual_seed(0)
    trunk = {"image_size": 32, "timm_model_name": "test_vit", "timm_model_kwargs": {"img_size": 32}}
    text_cfg = {"width": 32, "heads": 2, "layers": 1, "context_length": 24}
    hf_tokenizer = {"hf_tokenizer_name": str(text_encoder), "context_length": 24}
    model_cfg, preprocess_cfg = {
        "vit": (
            {
                "quick_gelu": True,
                "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 2},
                "text_cfg": text_cfg,
            },
            {},
        ),
        "resnet": (
            {
                "vision_cfg": {"image_size": 64, "width": 4, "layers": [1, 1, 1, 1]},
                "text_cfg": text_cfg
                | hf_tokenizer
                | {"vocab_size": 5000, "pool_type": "first", "no_causal_mask": True},
            },
            {"resize_mode": "longest", "interpolation": "bilinear"},
        ),
        "biomed": (
            {
                "vision_cfg": trunk | {"timm_pool": "", "timm_proj": "linear"},
                "text_cfg": hf_tokenizer
                | {
                    "hf_model_name": str(text_encoder),
                    "hf_proj_type": "mlp",
                    "hf_pooler_type": "cls_last_hidden_state_pooler",
                },
            },
            {},
        ),
        "siglip": (
            {
                "embed_dim": 64,
                "init_logit_bias": -10,
                "custom_text": True,
                "vision_cfg": trunk | {"timm_pool": "map", "timm_proj": "none"},
                "text_cfg": text_cfg
                | hf_tokenizer
                | {
                    "vocab_size": 5000,
                    "tokenizer_kwargs": {"clean": "canonicalize"},
                    "no_causal_mask": True,
                    "proj_bias": True,
                    "pool_type": "last",
                },
            },
            {"resize_mode": "squash", "mean": [0.5] * 3, "std": [0.5] * 3},
        ),
    }[kind]
    config = {"model_cfg": {"embed_dim": 24} | model_cfg, "preprocess_cfg": preprocess_cfg}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    weights = open_clip.create_model(f"local-dir:{directory}").state_dict()
    if kind == "biomed":
        torch.save(weights, directory / "open_clip_pytorch_model.bin")
    else:
        save_file(weights, directory / "open_clip_model.safetensors")
    if kind != "vit":
        transformers.AutoTokenizer.from_pretrained(text_encoder).save_pretrained(directory)
    return directory


@torch.no_grad()
def run_open_clip_model(directory, images, texts):
    """Return the image embeddings, text embeddings and logits that open_clip computes."""
    import open_clip

    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{directory}")
    pixels = torch.stack([preprocess(image) for image in images])
    tokens = open_clip.get_tokenizer(f"local-dir:{directory}")(texts)
    return *model.eval()(pixels, tokens)[:2], model.get_logits(pixels, tokens)[0]


def _index_tokens(tokens):
    return {token: index for index, token in enumerate(tokens)}


def _train_siglip_tokenizer(path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*map(str.lower, TEXTS), string.ascii_lowercase + string.digits]),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    return transformers.SiglipTokenizer(str(path), model_input_names=["input_ids"])
