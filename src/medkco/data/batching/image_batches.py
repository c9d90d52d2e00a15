"""Batched image loading for inference."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched
from threading import Thread

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.data.batching.augmentation import convert_to_float_images
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageInput
from medkco.data.images.reading import load_pixels
from medkco.knowledge.pack import ImageSettings
from medkco.progress import track_progress

_DESCRIPTION = "Encoding images"
# With fewer images, the threads share each operator instead of taking one batch each.
_MIN_IMAGE_COUNT_PER_THREAD = 4
# Just below 32 MiB, the largest block to which glibc adapts its thresholds.
_ALLOCATOR_BLOCK_SIZE = 31 * 2**20


def iterate_image_batches(
    images: Sequence[ImageInput],
    source: ImageCache | ImageSettings,
    *,
    batch_size: int,
    device: torch.device,
    description: str = _DESCRIPTION,
) -> Iterator[Tensor]:
    """Load images on a thread pool, one batch ahead, and yield them in order without augmentation.

    Args:
        images: The images to load.
        source: A cache to load from, or the resizing settings for loading without a cache.
        batch_size: Maximum number of images per batch.
        device: Device of the batches.
        description: Text of the progress bar.

    Yields:
        float32 in [0, 1] of shape (images, 3, size, size).

    Raises:
        InputError: If an image is unreadable.
    """
    executor = ThreadPoolExecutor(torch.get_num_threads())
    arrays = _map_buffered(executor, partial(_load_image, source), images, batch_size)
    batch_count = math.ceil(len(images) / batch_size)
    for batch in track_progress(batched(arrays, batch_size), description, batch_count):
        yield _stack_images(batch, device)


def map_image_batches(
    encode_batch: Callable[[Tensor], Tensor],
    images: Sequence[ImageInput],
    source: ImageCache | ImageSettings,
    *,
    batch_size: int,
    device: torch.device,
) -> Iterator[Tensor]:
    """Yield `encode_batch` of each batch of `images`, in order.

    On a CPU, each of PyTorch's threads loads and encodes its own batches, so that no core waits
    for another at the end of each operator, or for the decoder.

    Args:
        encode_batch: Receives pixels as `iterate_image_batches` yields them. It must be thread-safe
            and set its own gradient mode and autocast, which are thread-local.
        images: The images to load.
        source: A cache to load from, or the resizing settings for loading without a cache.
        batch_size: Maximum number of images per batch.
        device: Device of the batches.

    Raises:
        InputError: If an image is unreadable.
    """
    _raise_allocator_thresholds()
    thread_count = torch.get_num_threads()
    if device.type != "cpu" or not 1 < thread_count <= len(images) / _MIN_IMAGE_COUNT_PER_THREAD:
        batches = iterate_image_batches(images, source, batch_size=batch_size, device=device)
        yield from map(encode_batch, batches)
        return

    def encode_images(indices: NDArray[np.intp]) -> Tensor:
        arrays = [_load_image(source, images[index]) for index in indices.tolist()]
        return encode_batch(_stack_images(arrays, device))

    # Every thread gets the same number of batches, of half the size to limit the total memory.
    batch_count = thread_count * math.ceil(len(images) / thread_count / math.ceil(batch_size / 2))
    index_batches = np.array_split(np.arange(len(images)), min(batch_count, len(images)))
    executor = ThreadPoolExecutor(
        thread_count, initializer=_disable_intra_op_parallelism, initargs=(thread_count,)
    )
    results = _map_buffered(executor, encode_images, index_batches, 2 * thread_count)
    yield from track_progress(results, _DESCRIPTION, len(index_batches))


def _load_image(source: ImageCache | ImageSettings, image: ImageInput) -> NDArray[np.uint8]:
    if isinstance(source, ImageCache):
        return source.load_pixels(image)
    return load_pixels(image, settings=source)


def _stack_images(arrays: Sequence[NDArray[np.uint8]], device: torch.device) -> Tensor:
    return convert_to_float_images(torch.from_numpy(np.stack(arrays)).to(device))


def _map_buffered[T, R](
    executor: ThreadPoolExecutor, function: Callable[[T], R], items: Iterable[T], buffer_size: int
) -> Iterator[R]:
    """Implement Python 3.14's `executor.map(..., buffersize=...)`, then shut `executor` down."""
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > buffer_size:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def _disable_intra_op_parallelism(default_thread_count: int) -> None:
    """Make PyTorch's operators single-threaded in the calling thread only."""
    # A thread's first call copies the process-wide default, which would override the next line.
    torch.get_num_threads()
    torch.set_num_threads(1)
    # That also changed the default. Restoring it from another thread leaves this one at 1.
    thread = Thread(target=torch.set_num_threads, args=(default_thread_count,))
    thread.start()
    thread.join()


def _raise_allocator_thresholds() -> None:
    """Allocate and free one large block, without touching its pages.

    glibc retains free memory up to twice the largest block freed so far. Without this block, it
    returns each layer's activations to the operating system, and the next layer incurs page faults.
    """
    torch.empty(_ALLOCATOR_BLOCK_SIZE, dtype=torch.uint8, device="cpu")
