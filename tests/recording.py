"""Seeded losses and `--json` outputs that a refactoring must not change.

Run `python tests/recording.py` to rewrite `regression/recorded.json`. On the machine that wrote the
previous recording, `git diff` then shows every changed value.
"""

import contextlib
import io
import json
import shlex
import shutil
import tempfile
from pathlib import Path

from medkco.cli.app import main

FIXTURE_DIRECTORY = Path(__file__).parent / "stored" / "format-3"
RECORDING_PATH = Path(__file__).parent / "regression" / "recorded.json"

_TRAIN_COMMAND = "train manifest.csv --config settings.yaml --out run"
_TRAIN_CAPTIONER_COMMAND = "captioner train finished manifest.csv --config captioner.yaml --out run"
_EVALUATE_COMMAND = "evaluate finished manifest.csv --device cpu"
COMMANDS = {
    "train-clip": f"{_TRAIN_COMMAND} --modality cfp",
    "train-filip": f"{_TRAIN_COMMAND} --modality cfp --framework filip",
    "train-paper": f"{_TRAIN_COMMAND} --modality cfp --recipe paper --hold-out cataract",
    "train-self-paced": f"{_TRAIN_COMMAND} --modality cfp --recipe cl-log "
    "--set runtime.micro_batch=4",
    "train-captions": f"{_TRAIN_COMMAND} --set runtime.checkpoint_activations=true",
    "train-captioner": _TRAIN_CAPTIONER_COMMAND,
    "train-frozen-captioner": f"{_TRAIN_CAPTIONER_COMMAND} --frozen",
    "check": "check manifest.csv --modality cfp --against manifest.csv",
    "plan": "plan manifest.csv --modality cfp --config settings.yaml --hold-out glaucoma",
    "evaluate-zero-shot": f"{_EVALUATE_COMMAND} --label normal --label glaucoma "
    "--label cataract --by site",
    "evaluate-multi-label": f"{_EVALUATE_COMMAND} --split all --keep-leaks",
    "evaluate-leaks": f"{_EVALUATE_COMMAND} --split all --label normal --label glaucoma",
    "evaluate-retrieval": f"{_EVALUATE_COMMAND} --task retrieval --split all --by site",
    "evaluate-probe": f"{_EVALUATE_COMMAND} --task probe --label normal --label cataract --shots 3",
    "predict": "predict finished images/1.jpg images/2.jpg --label normal --label glaucoma",
    "search": "search finished embeddings.parquet --text 'hard exudates' --top 3",
    "captioner-generate": "captioner generate captioner images/1.jpg images/2.jpg",
    "captioner-evaluate": "captioner evaluate captioner manifest.csv",
    "compare": "compare manifest.csv --modality cfp --config settings.yaml --steps 4 --seeds 2 "
    "--test manifest.csv --arm baseline --arm default --out study",
}


def record_command(name, working_directory):
    """Run `COMMANDS[name]` in a new copy of the fixture. Return its output and its metrics log."""
    shutil.copytree(FIXTURE_DIRECTORY, working_directory)
    stdout = io.StringIO()
    with (
        contextlib.chdir(working_directory),
        contextlib.redirect_stdout(stdout),
        contextlib.suppress(SystemExit),
    ):
        main([*shlex.split(COMMANDS[name]), "--json"])
    output = stdout.getvalue().replace(str(working_directory.resolve()), ".")
    metrics_path = working_directory / "run" / "metrics.jsonl"
    lines = metrics_path.read_text().splitlines() if metrics_path.exists() else []
    return {"output": _parse_json(output), "metrics": [_parse_json(line) for line in lines]}


def _parse_json(text):
    """Parse `text` without its throughput, which varies between runs."""
    return {key: value for key, value in json.loads(text).items() if key != "pairs_per_second"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        lines = [
            f'"{name}": {json.dumps(record_command(name, Path(temporary_directory, name)))}'
            for name in COMMANDS
        ]
    RECORDING_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
