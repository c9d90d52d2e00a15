import os
import random
import signal

import numpy as np
import torch
import transformers

import medkco
from medkco.training.signals import STOP_SIGNALS


def read_global_state():
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "torch": torch.get_rng_state().tolist(),
        "thread_count": torch.get_num_threads(),
        "signal_handlers": [signal.getsignal(number) for number in STOP_SIGNALS],
        "environment": dict(os.environ),
        "verbosity": transformers.logging.get_verbosity(),
        "has_progress_bars": transformers.logging.is_progress_bar_enabled(),
    }


def test_training_and_loading_leave_the_global_state_unchanged(
    synthetic_manifest, tiny_settings, tmp_path
):
    expected = read_global_state()
    medkco.train(
        synthetic_manifest, out=tmp_path, recipe="baseline", steps=1, settings=tiny_settings
    )
    medkco.load(tmp_path)
    assert read_global_state() == expected
