import multiprocessing
import os
import signal
import sys

import pytest
import torch

from medkco import InputError
from medkco.settings.runtime import RuntimeSettings
from medkco.training import loading
from medkco.training.loading import load_batches
from medkco.training.runtime import Runtime


class UnreadableDataset(torch.utils.data.Dataset):
    def __getitem__(self, step):
        raise InputError("Cannot read a.png: no such file.")


def test_worker_error_has_no_traceback_and_terminates_workers():
    runtime = Runtime(RuntimeSettings(), torch.device("cpu"), "fp32", worker_count=1)
    with pytest.raises(InputError) as error_info:
        list(load_batches(UnreadableDataset(), range(3), runtime))
    assert str(error_info.value) == "Cannot read a.png: no such file."
    assert multiprocessing.active_children() == []


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_worker_ignores_sigterm_during_startup(monkeypatch):
    initialize_worker = loading._initialize_worker

    def send_sigterm_and_initialize(worker_id):
        os.kill(os.getpid(), signal.SIGTERM)
        initialize_worker(worker_id)

    monkeypatch.setattr(loading, "_initialize_worker", send_sigterm_and_initialize)
    runtime = Runtime(RuntimeSettings(), torch.device("cpu"), "fp32", worker_count=1)
    assert list(load_batches([10, 11, 12], range(3), runtime)) == [10, 11, 12]
    assert multiprocessing.active_children() == []
