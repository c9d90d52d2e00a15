"""Checks that precede the creation of a run, for what would otherwise fail during or after it."""

import torch
from tokenizers import Tokenizer
from torch import Tensor

from medkco.data.batching.tokens import Tokens, tokenize_texts
from medkco.data.batching.vocabulary_coverage import check_label_coverage, check_text_coverage
from medkco.data.samples.labels import LABEL_COLUMNS, count_labels
from medkco.data.samples.rows import format_row_reference
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import build_label_prompts
from medkco.models.devices import enable_autocast
from medkco.models.global_state import preserve_random_state
from medkco.models.model import Model
from medkco.models.storage import load
from medkco.models.towers.base import Tower
from medkco.models.towers.sources import convert_encoder_error
from medkco.settings.pretraining import Settings
from medkco.training.optimizer import enter_training_mode
from medkco.training.runtime import Runtime


def check_training_texts(model: Model, samples: SampleTable, ranker: str | None) -> None:
    """Check that the tokenizers cover the texts of the training and validation rows.

    Args:
        model: The initial model.
        samples: The samples of all splits.
        ranker: The setting `curriculum.ranker`. That model is otherwise first loaded mid-run.

    Raises:
        InputError: A caption or a prompt is not covered, or `ranker` cannot be loaded.
    """
    samples = samples.select_splits("train", "val")
    _check_coverage(model.tokenizer, model.pack, samples)
    if ranker:
        try:
            _check_coverage(load(ranker, "cpu").tokenizer, model.pack, samples)
        except InputError as error:
            raise InputError(f"curriculum.ranker: {error}") from None


@preserve_random_state()
def check_training_pass(model: Model, settings: Settings, runtime: Runtime) -> None:
    """Run each fine-tuned tower forward and backward on the smallest batch that it can get.

    The weights, buffers and gradients of `model` are unchanged. It ends in evaluation mode.

    Raises:
        InputError: An encoder does not support training with these settings.
    """
    network, config = model.network, model.network.config
    shard_size = settings.optimizer.batch_size // runtime.world_size
    image_count = min(2, shard_size, settings.runtime.micro_batch or shard_size)
    image_size = config.image.input.size
    images = torch.rand(image_count, image_size, image_size, 3).permute(0, 3, 1, 2)
    image_message = f"The image encoder '{config.image.origin}' cannot be trained"
    if image_count == 1:
        image_message += (
            " on one image at a time, which runtime.micro_batch or the number of processes requires"
        )
    tokens = tokenize_texts(model.tokenizer, ["no finding", "a small lesion on the left side"])
    with convert_encoder_error(image_message):
        _run_training_pass(network.image, images.to(runtime.device), runtime)
    with convert_encoder_error(f"The text encoder '{config.text.origin}' cannot be trained"):
        _run_training_pass(network.text, tokens.to(runtime.device), runtime)
    network.eval()


def _check_coverage(tokenizer: Tokenizer, pack: Pack, samples: SampleTable) -> None:
    rows = samples.rows[["manifest", "row", "caption"]].drop_duplicates("caption")
    check_text_coverage(
        tokenizer, rows["caption"].tolist(), lambda index: format_row_reference(rows, index)
    )
    labels = list(count_labels(samples.rows, LABEL_COLUMNS)) if pack.labels else []
    check_label_coverage(tokenizer, labels)
    prompts = [prompt for label in labels for prompt in build_label_prompts(pack, label)]
    check_text_coverage(tokenizer, prompts, lambda _: f"a prompt of the pack '{pack.name}'")


def _run_training_pass(tower: Tower, inputs: Tensor | Tokens, runtime: Runtime) -> None:
    if tower.has_frozen_features:
        return
    saved_buffers = [(buffer, buffer.clone()) for buffer in tower.buffers()]
    enter_training_mode(tower)
    with enable_autocast(runtime.device, runtime.precision):
        embeddings = tower(inputs)
    embeddings.sum().backward()
    tower.zero_grad()
    for buffer, value in saved_buffers:
        buffer.copy_(value)
