import numpy as np

from medkco.captioning.batches import CaptionBatchDataset, compute_caption_weights
from medkco.captioning.image_groups import ImageGroups
from medkco.captioning.vocabulary import train_tokenizer
from medkco.curriculum.plan import make_plan
from medkco.curriculum.sampler import CurriculumSampler
from medkco.data.batching.batches import stack_pixels
from medkco.data.images.cache import ImageCache
from medkco.data.samples.manifest import read_manifest
from medkco.data.samples.patients import group_patients
from medkco.knowledge.pack import AugmentationSettings, ImageSettings


def test_flips_only_images_whose_caption_has_no_laterality(synthetic_manifest):
    captions = ["Left effusion.", "No effusion.", "RLL opacity.", "Clear lungs.", "No effusion."]
    rows = read_manifest(synthetic_manifest)[:5].assign(caption=captions)
    groups = ImageGroups.from_ids([0, 1, 2, 3, 1], 2)
    tokenizer = train_tokenizer(rows["caption"], range(5), set())
    cache, flipped_pixels = ImageCache(ImageSettings(size=32)), []
    for rank in (0, 1):
        sampler = CurriculumSampler(make_plan(np.ones(4), 1), 4, rank=rank, world_size=2)
        settings = AugmentationSettings(flip=1)
        batch = CaptionBatchDataset(rows, groups, sampler, tokenizer, settings, cache)[0]
        assert sum(batch.image_counts) == len(batch.images.pixels)
        flipped_pixels += batch.images.pixels[batch.images.augmentation.flip_indices].tolist()
    assert sorted(flipped_pixels) == sorted(stack_pixels(cache, rows.take([1, 3, 4])).tolist())


def test_large_groups_keep_evenly_spaced_rows():
    groups = ImageGroups.from_ids(list("baaaaaaaaacb"), 3)
    assert groups.image_counts.tolist() == [2, 3, 1]
    assert groups.row_indices.tolist() == [0, 11, 2, 5, 8, 10]
    assert groups.select_groups(np.array([2, 0])).row_indices.tolist() == [10, 0, 11]


def test_weights_sum_to_one_per_patient_and_caption(synthetic_manifest):
    rows = read_manifest(synthetic_manifest)[:6]
    rows = rows.assign(caption=list("aabaaa"), patient=["1", "1", "1", "2", "", ""])
    weights = compute_caption_weights(rows["caption"], group_patients(rows))
    assert weights.tolist() == [0.5, 0.5, 1, 1, 1, 1]
