"""Context managers that restore the caller's process-wide state. They also work as decorators."""

import os
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and PyTorch after the block.

    The generators of GPUs are included if CUDA is already initialized. To seed only the CPU, call
    `torch.default_generator.manual_seed`, since `torch.manual_seed` also seeds every GPU.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    gpu_count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    try:
        with torch.random.fork_rng(devices=range(gpu_count), device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` in the block."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress the warnings and progress bars of transformers in the block, but not downloads."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    previous_hook = transformers.logging.set_tqdm_hook(
        lambda create_bar, arguments, options: create_bar(*arguments, **options | {"disable": True})
    )
    try:
        yield
    finally:
        transformers.logging.set_tqdm_hook(previous_hook)
        transformers.logging.set_verbosity(verbosity)
