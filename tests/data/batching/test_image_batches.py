"""Tests for batched image loading and for encoding on several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from medkco.data.batching.image_batches import map_image_batches
from medkco.errors import InputError
from medkco.knowledge.pack import ImageSettings

THREAD_COUNT = 3


@pytest.fixture(autouse=True)
def _set_thread_count():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(THREAD_COUNT)
    yield
    torch.set_num_threads(previous_count)


def make_images(image_count):
    """Return uniform images whose pixel value is their index."""
    return [np.full((32, 32, 3), index, np.uint8) for index in range(image_count)]


def map_images(encode_batch, images, batch_size=4):
    return map_image_batches(
        encode_batch,
        images,
        ImageSettings(size=32),
        batch_size=batch_size,
        device=torch.device("cpu"),
    )


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("image_count", [0, 11, 13, 50])
def test_results_keep_the_order_of_the_images(image_count, batch_size):
    batches = list(
        map_images(lambda pixels: pixels[:, 0, 0, 0], make_images(image_count), batch_size)
    )
    assert all(1 <= len(batch) <= batch_size for batch in batches)
    values = [round(255 * value.item()) for batch in batches for value in batch]
    assert values == list(range(image_count))


def test_batches_run_concurrently_with_one_thread_each():
    barrier = threading.Barrier(THREAD_COUNT, timeout=30)

    def get_thread_count(pixels):
        barrier.wait()
        return torch.get_num_threads()

    assert set(map_images(get_thread_count, make_images(13))) == {1}
    assert torch.get_num_threads() == THREAD_COUNT
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(torch.get_num_threads).result() == THREAD_COUNT


def test_few_images_use_all_threads_per_operator():
    assert set(map_images(lambda pixels: torch.get_num_threads(), make_images(11))) == {
        THREAD_COUNT
    }


@pytest.mark.parametrize("image_count", [6, 200])
def test_unreadable_image_stops_the_threads(tmp_path, image_count):
    images, batch_sizes = make_images(image_count), []
    images[5] = tmp_path / "missing.png"
    previous_threads = set(threading.enumerate())
    with pytest.raises(InputError, match=r"missing\.png"):
        list(map_images(lambda pixels: batch_sizes.append(len(pixels)), images))
    assert 4 <= sum(batch_sizes) < 20
    assert set(threading.enumerate()) <= previous_threads
