"""Train one step with a small random model of many timm and transformers families.

A case passes if the saved model gives exactly the embeddings of the trained one, or if `train`
raises `InputError` before it creates the run. Nothing is downloaded. The exit status is 1 if a
case fails.

    python scripts/sweep_encoders.py [NAME ...] [--preset base|cpu]
"""

import argparse
import os
import string
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
import transformers
from PIL import Image

import medkco
from medkco.progress import console
from medkco.training.pretraining import task

# Small architectures of different timm modules, with the image size to use.
IMAGE_SIZES = {
    **dict.fromkeys(
        (
            *("test_resnet", "test_vit", "test_byobnet", "test_convnext", "test_efficientnet"),
            *("test_mambaout", "test_nfnet", "mobilenetv4_conv_small_035", "regnetx_002"),
            *("ghostnet_050", "dla46x_c", "repghostnet_050", "starnet_s050", "fasternet_t0"),
            *("edgenext_xx_small", "mobilevit_xxs", "efficientvit_b0", "pvt_v2_b0", "hgnetv2_b0"),
            *("coat_lite_tiny", "xcit_nano_12_p16_224", "pit_ti_224", "levit_128s", "repvit_m0_9"),
            *("deit_tiny_distilled_patch16_224", "eva02_tiny_patch14_224", "fastvit_t8"),
            *("swiftformer_xs", "crossvit_tiny_240", "tiny_vit_5m_224", "efficientformerv2_s0"),
            *(
                "swin_tiny_patch4_window7_224",
                "mixer_s32_224",
                "densenet121",
                "mobileone_s0",
                "lambda_resnet26t",
            ),
        ),
        64,
    ),
    "eva02_tiny_patch14_224": 56,
}
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"),
    *(prefix + character for prefix in ("", "##") for character in CHARACTERS),
]
# The captions exceed the position limit, and the tokenizer has one token more than the encoder.
TEXT_CONFIG = {
    "vocab_size": len(VOCABULARY),
    "max_position_embeddings": 32,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
_T5_CONFIG = {"d_ff": 16, "d_kv": 8, "num_decoder_layers": 1}
_DECODER_CONFIG = {"num_key_value_heads": 1, "head_dim": 8}
# By model type. None removes a field of `TEXT_CONFIG`.
TEXT_CONFIG_OVERRIDES = {
    **{
        model_type: {}
        for model_type in (
            *("bert", "roberta", "xlm-roberta", "distilbert", "albert", "electra", "deberta"),
            *("deberta-v2", "mpnet", "modernbert", "big_bird", "roformer", "fnet", "gpt2"),
            *("biogpt", "clip_text_model"),
        )
    },
    "convbert": {"embedding_size": 16},
    "longformer": {"attention_window": 8},
    "xlnet": {"max_position_embeddings": None, "d_inner": 16, "d_model": 16, "n_head": 2},
    "t5": _T5_CONFIG,
    "mt5": _T5_CONFIG,
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 16},
    "llama": _DECODER_CONFIG,
    "qwen3": _DECODER_CONFIG,
    "gemma3_text": _DECODER_CONFIG,
    "mamba2": {"num_heads": 4, "head_dim": 8, "n_groups": 1},
}


def write_images(directory):
    """Write four random images, and return manifest rows with captions of several lengths."""
    generator = np.random.default_rng(0)
    paths = [directory / f"{index}.png" for index in range(4)]
    for path in paths:
        Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8)).resize((64, 64)).save(path)
    captions = [f"lesion {index}" + " drusen" * 3 * index for index in range(len(paths))]
    return pd.DataFrame({"image": map(str, paths), "caption": captions})


def save_text_encoder(model_type, directory):
    """Save a random encoder of `model_type` and a tokenizer, and return the directory's path."""
    fields = TEXT_CONFIG | TEXT_CONFIG_OVERRIDES[model_type]
    config = transformers.AutoConfig.for_model(
        model_type, **{key: value for key, value in fields.items() if value is not None}
    )
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    tokenizer = transformers.BertTokenizer({token: index for index, token in enumerate(VOCABULARY)})
    tokenizer.add_tokens(["lesion"])
    tokenizer.save_pretrained(directory)
    return str(directory)


def compute_embeddings(model, rows):
    """Return the image and text embeddings of `rows`, in float32 and without the disk caches."""
    model = replace(
        model, image_precision="fp32", cache=None, image_feature_cache=None, text_feature_cache=None
    )
    model.network.eval()
    return np.concatenate(
        [model.embed_images(rows["image"].tolist()), model.embed_texts(rows["caption"].tolist())]
    )


def run_case(rows, settings):
    """Train, save and reload one model. Return the outcome and its explanation."""
    save_model, trained_embeddings = task.save_model, []

    def embed_and_save(model, output_directory):
        trained_embeddings.append(compute_embeddings(model, rows))
        save_model(model, output_directory)

    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory) / "run"
        try:
            with patch.object(task, "save_model", embed_and_save):
                medkco.train(rows, out=run_directory, settings=settings)
            embeddings = compute_embeddings(medkco.load(run_directory, "cpu"), rows)
        except Exception as error:
            if isinstance(error, medkco.InputError) and not run_directory.exists():
                return "refused", str(error)
            traceback.print_exc()
            return "FAILED", repr(error)
    difference = np.abs(embeddings - trained_embeddings[0]).max()
    return ("identical", "") if difference == 0 else ("FAILED", f"differs by {difference}")


def iterate_encoders(names, directory):
    """Yield the library, the family and the settings of each encoder in `names`."""
    for name in names:
        if name in IMAGE_SIZES:
            yield (
                "timm",
                f"{timm.models.model_entrypoint(name).__module__.rpartition('.')[2]} ({name})",
                {
                    "model.image_encoder": name,
                    "model.image_size": IMAGE_SIZES[name],
                    "model.pretrained": False,
                },
            )
        else:
            text_encoder = save_text_encoder(name, directory / name)
            yield "transformers", name, {"model.text_encoder": text_encoder}


def main():
    """Run the sweep, and print one line per case."""
    all_names = [*IMAGE_SIZES, *TEXT_CONFIG_OVERRIDES]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", choices=all_names, metavar="NAME", help="default: all")
    parser.add_argument(
        "--preset", choices=["base", "cpu"], default="base", help="fine-tuned or frozen encoders"
    )
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    console.quiet = True
    torch.manual_seed(0)
    outcome_counts, start_time = Counter(), time.process_time()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        os.environ["MEDKCO_CACHE_DIR"] = str(directory / "cache")
        rows = write_images(directory)
        image_encoder = timm.create_model("test_resnet")
        timm.models.save_for_hf(image_encoder, directory / "resnet", safe_serialization=True)
        shared_settings = {
            "preset": arguments.preset,
            "recipe": "baseline",
            "steps": 1,
            "model.image_encoder": str(directory / "resnet"),
            "model.text_encoder": save_text_encoder("bert", directory / "default-bert"),
            "model.image_size": 32,
            "model.embedding_size": 8,
            "optimizer.batch_size": 2,
            "runtime.device": "cpu",
        }
        for library, family, settings in iterate_encoders(arguments.names or all_names, directory):
            for framework in ("clip", "filip"):
                case_settings = shared_settings | settings | {"model.framework": framework}
                outcome, explanation = run_case(rows, case_settings)
                outcome_counts[library, outcome] += 1
                print(f"{outcome:9}  {framework:5}  {family}  {explanation}".rstrip(), flush=True)
    for (library, outcome), count in sorted(outcome_counts.items()):
        print(f"{library}: {count} {outcome}")
    print(f"CPU time: {time.process_time() - start_time:.0f} s")
    return int(any(outcome == "FAILED" for _, outcome in outcome_counts))


if __name__ == "__main__":
    sys.exit(main())
