"""Entry point for `python -m medkco` and `torchrun -m medkco`."""

from medkco.cli.app import run_process

if __name__ == "__main__":
    run_process()
