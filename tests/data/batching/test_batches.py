"""Tests for the assembly of pretraining batches."""

import numpy as np
import pandas as pd
import pytest

import medkco
from medkco.data.batching.batches import BatchDataset
from medkco.data.batching.pairs import Pairs
from medkco.data.batching.texts import TextSampler
from medkco.data.images.cache import ImageCache
from medkco.knowledge.pack import ImageSettings
from medkco.models.towers.transformers_loading import load_tokenizer


@pytest.fixture
def build_batch(synthetic_manifest, tiny_text_encoder):
    """Return a function that builds a batch of all pairs and returns it with its pair indices."""
    tokenizer = load_tokenizer(str(tiny_text_encoder), 64)
    image_paths = medkco.read_manifest(synthetic_manifest)["image"]

    def build_step_batch(step, **columns):
        table = pd.DataFrame(columns)
        pairs = Pairs.from_rows(medkco.read_manifest(table.assign(image=image_paths)))
        sampler = medkco.CurriculumSampler(medkco.make_plan([1] * len(pairs), 100), len(pairs))
        cache = ImageCache(ImageSettings(size=16))
        text_sampler = TextSampler(pairs, medkco.load_pack("cfp"))
        dataset = BatchDataset(text_sampler, sampler, cache, tokenizer)
        return dataset[step], sampler.get_batch_indices(step)

    return build_step_batch


def test_caption_with_laterality_disables_flip(build_batch):
    flipped_pair_indices = set()
    for step in range(30):
        batch, pair_indices = build_batch(
            step, labels=["normal"] * 2, caption=["scar in the LEFT eye", "bright scar"]
        )
        flipped_pair_indices |= set(pair_indices[batch.augmentation.flip_indices.numpy()])
    assert flipped_pair_indices == {1, 3}


def test_duplicate_captions_are_encoded_once_and_grouped(build_batch):
    batch, pair_indices = build_batch(0, caption=["scar", "drusen", "scar", "scar"])
    assert len(batch.texts.ids) == 2
    is_same_caption = (pair_indices[:, None] == 1) == (pair_indices == 1)
    assert np.array_equal(batch.group_ids[:, None] == batch.group_ids, is_same_caption)
    assert np.array_equal(
        batch.pair_text_indices[:, None] == batch.pair_text_indices, is_same_caption
    )


def test_prompts_of_one_label_are_grouped_and_resampled_each_step(build_batch):
    first_batch, second_batch = (build_batch(step, labels=["glaucoma"] * 12)[0] for step in (0, 1))
    assert len(first_batch.texts.ids) > 3
    assert not first_batch.group_ids.any()
    assert first_batch.texts.ids.tolist() != second_batch.texts.ids.tolist()
