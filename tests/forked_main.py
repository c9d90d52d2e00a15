"""The entry point of the processes that the `start_processes` fixture starts."""

import os
import runpy
import sys


def run_main(command, environment, log_path):
    """Run `command`, which is `medkco` or a script with its arguments."""
    import torch

    from medkco.cli.app import main

    os.environ.clear()
    os.environ.update(environment)
    with log_path.open("a") as log_file:
        os.dup2(log_file.fileno(), 2)
    if environment["WORLD_SIZE"] != "1":
        torch.set_num_threads(1)  # As torchrun does.
    if command[0] == "medkco":
        main(command[1:])
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")
