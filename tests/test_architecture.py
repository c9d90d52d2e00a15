"""The import order of the packages, and other rules that span the code base."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import medkco
from medkco.runs.directory import RunDirectory

SOURCE_DIRECTORY = Path(medkco.__file__).parent
SYNTAX_TREES = {
    ".".join(path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in SOURCE_DIRECTORY.rglob("*.py")
    if not path.name.startswith("__")
}
IMPORT_ORDER = [
    *("errors", "files", "hashing", "progress", "schema", "curriculum", "objective", "knowledge"),
    *("data.tables", "data.images", "data.samples", "data.audit", "data.importers"),
    *("data.batching", "settings", "runs", "models", "evaluation", "training", "captioning"),
    *("reporting", "workflows", "cli"),
]
TORCH_FREE_PACKAGES = (
    *("curriculum", "knowledge", "settings", "runs", "data.tables", "data.images"),
    *("data.samples", "data.audit", "data.importers"),
)


def get_layer_index(module):
    [layer_index] = [
        index for index, layer in enumerate(IMPORT_ORDER) if f"{module}.".startswith(f"{layer}.")
    ]
    return layer_index


def iterate_imports(tree):
    """Yield the dotted name of everything that `tree` imports, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "use absolute imports"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_packages_import_only_from_lower_layers():
    violations = [
        f"{module} imports {name}"
        for module, tree in SYNTAX_TREES.items()
        for name in iterate_imports(tree)
        if name.startswith("medkco.")
        and get_layer_index(name.removeprefix("medkco.")) > get_layer_index(module)
    ]
    assert violations == []


def test_torch_free_packages_do_not_import_torch():
    violations = [
        module
        for module, tree in SYNTAX_TREES.items()
        if module.startswith(TORCH_FREE_PACKAGES)
        and any(name.partition(".")[0] == "torch" for name in iterate_imports(tree))
    ]
    assert violations == []


def test_only_run_directory_contains_run_file_names():
    paths = [value for value in vars(RunDirectory("run")).values() if isinstance(value, Path)]
    # The report's template has the same name as its output.
    file_names = {path.name for path in paths if path.suffix} - {"report.html"}
    assert {"run.json", "metrics.jsonl", "checkpoint.safetensors"} <= file_names
    modules = {
        module
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and node.value in file_names
    }
    assert modules == {"runs.directory"}


def iterate_public_definitions(node):
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef) and not child.name.startswith("_"):
            yield child
            if isinstance(child, ast.ClassDef):
                yield from iterate_public_definitions(child)


def test_public_definitions_have_docstrings():
    undocumented_names = [
        f"{module}.{definition.name}"
        for module, tree in SYNTAX_TREES.items()
        for definition in iterate_public_definitions(tree)
        if not ast.get_docstring(definition)
    ]
    assert undocumented_names == []


def test_one_word_function_names_are_documented_or_required():
    documented_names = {*medkco.__all__, "classify", "logits", "generate", "search", "find"}
    documented_names.add("typicality")
    protocol_names = {"forward", "backward", "close", "write", "flush", "to", "main"}
    violations = [
        f"{module}.{node.name}"
        for module, tree in SYNTAX_TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        and re.fullmatch("_?[a-z0-9]+", node.name)
        and node.name not in documented_names | protocol_names
        and not any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    ]
    assert violations == []


def test_every_public_name_exists():
    assert all(callable(getattr(medkco, name)) for name in medkco.__all__)


@pytest.mark.parametrize(
    ("statement", "forbidden_modules"),
    [
        ("import medkco.cli.app", {"torch", "numpy", "pandas", "pydantic"}),
        ("from medkco import CurriculumSampler, make_plan", {"torch", "pandas"}),
        ("from medkco import contrastive_loss, alpha_at", {"transformers", "timm", "pandas"}),
        ("from medkco import plan, check", {"torch"}),
    ],
)
def test_entry_point_avoids_slow_imports(statement, forbidden_modules):
    script = f"{statement}; import sys; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert forbidden_modules.isdisjoint(imported_modules)
