import multiprocessing
import os
import socket

import pytest
from forked_main import run_main

# Importing the libraries takes longer than these tests train, so a server imports them once.
PRELOADED_MODULES = [
    "medkco.cli.app",
    "medkco.workflows.train",
    "transformers.models.bert.modeling_bert",
]


@pytest.fixture
def start_processes(tmp_path):
    """Start `medkco` or a script in `process_count` processes, with torchrun's variables.

    Standard error is appended to `stderr.log` in `tmp_path`.
    """
    context, started_processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(PRELOADED_MODULES)

    def start_processes(program, *arguments, process_count=1):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = list(map(str, (program, *arguments)))
        for rank in range(process_count):
            environment = os.environ | {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": str(port),
                "WORLD_SIZE": str(process_count),
                "RANK": str(rank),
                "LOCAL_RANK": str(rank),
            }
            process = context.Process(
                target=run_main, args=(command, environment, tmp_path / "stderr.log")
            )
            process.start()
            started_processes.append(process)
        return started_processes[-process_count:]

    yield start_processes
    for process in started_processes:
        process.kill()
        process.join()


@pytest.fixture
def run_two_processes(start_processes, tmp_path):
    def run_two_processes(program, *arguments):
        for process in start_processes(program, *arguments, process_count=2):
            process.join(timeout=300)
            assert process.exitcode == 0, (tmp_path / "stderr.log").read_text()

    return run_two_processes
