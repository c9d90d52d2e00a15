"""The slow libraries that commands must not import. Each test needs a new interpreter."""

import json
import subprocess
import sys

SCRIPT = """
import contextlib, json, sys
from medkco.cli.app import main

for arguments in json.loads(sys.argv[1]):
    try:
        with contextlib.redirect_stdout(sys.stderr):
            main(arguments)
    except SystemExit as system_exit:
        assert not system_exit.code, arguments
    print(json.dumps(list(sys.modules)))
"""
SLOW_MODULES = {"transformers", "sklearn", "scipy.stats", "matplotlib", "pydicom", "nibabel"}


def list_imported_modules(*commands):
    """Run `commands` in one process, and return the imported modules after each."""
    command_line = [sys.executable, "-c", SCRIPT, json.dumps(commands, default=str)]
    output = subprocess.check_output(command_line, text=True)
    return [set(json.loads(line)) for line in output.splitlines()]


def test_table_commands_import_no_model_library(synthetic_manifest, tmp_path):
    *_, modules = list_imported_modules(
        ["label", synthetic_manifest, "--modality", "cfp", "--out", tmp_path / "labeled.csv"],
        # Without a preset, `plan` imports PyTorch to look for a GPU.
        ["plan", synthetic_manifest, "--modality", "cfp", "--preset", "cpu"],
        ["check", synthetic_manifest, "--modality", "cfp"],
    )
    assert modules & {"torch", *SLOW_MODULES} == set()


def test_inference_imports_transformers_only_for_new_text(frozen_run, synthetic_manifest, tmp_path):
    image, embeddings = next(synthetic_manifest.parent.glob("images/*")), tmp_path / "e.parquet"
    predict_modules, *_, modules = list_imported_modules(
        ["predict", frozen_run, image, "--label", "glaucoma", "--label", "cataract"],
        ["embed", frozen_run, image, "--out", embeddings],
        ["search", frozen_run, embeddings, "--image", image],
    )
    assert predict_modules & {"scipy.linalg", "scipy.sparse", "joblib", *SLOW_MODULES} == set()
    assert modules & SLOW_MODULES == set()
