"""The output directory of `medkco compare`: its runs and its result files."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter

from medkco.errors import InputError
from medkco.evaluation.comparison import Comparison
from medkco.files import StrPath, check_output_path, check_writable, write_atomically, write_json
from medkco.progress import print_notice
from medkco.reporting.comparison import PLOT_WIDTH, format_comparison_table, write_comparison_plot
from medkco.runs.directory import RunDirectory
from medkco.schema import flatten_dict
from medkco.settings.studies import parse_arm

# Reserves bytes for a digest suffix within the usual file name limit of 255 bytes.
_MAX_NAME_BYTE_COUNT = 240
_RESULT_SUFFIXES = (".json", ".md", ".png")


class ComparisonDirectory:
    """The output directory of one comparison. No file in it is ever overwritten.

    Args:
        path: The directory, which need not exist.
        result_name: The name of the result files, without their extensions.

    Raises:
        InputError: If the directory is not writable, is neither empty nor a directory of runs, or
            contains a file at a result path that `compare` did not write.
    """

    def __init__(self, path: StrPath, result_name: str) -> None:
        self.path = Path(path).expanduser()
        self._runs_directory = self.path / "runs"
        self._result_name = result_name
        if self._runs_directory.is_dir():
            check_writable(self.path)
        else:
            check_output_path(self.path)
        self._read_results()

    def iterate_runs(self) -> Iterator[RunDirectory]:
        """Yield the existing runs of all arms, including those of other studies."""
        return _iterate_runs(self._runs_directory, "*/seed-*")

    def resolve_runs(
        self, arm: str, settings: Mapping[str, Any], seed_count: int
    ) -> list[RunDirectory]:
        """Return the run of each seed of `arm`, whose resolved `settings` have dotted keys."""
        directory_name = (
            re.sub(r"[^\w.,=-]", "_", arm).encode()[:_MAX_NAME_BYTE_COUNT].decode(errors="ignore")
        )
        # Different arms can have the same sanitized name. Compare with the stored run settings.
        if run := next(_iterate_runs(self._runs_directory / directory_name, "seed-*"), None):
            stored_settings = flatten_dict(run.read_metadata()["settings"])
            is_same_arm = all(
                stored_settings.get(key) == settings.get(key) for key in parse_arm(arm)
            )
        else:
            is_same_arm = directory_name == arm
        if not is_same_arm:
            directory_name += f"-{sha256(os.fsencode(arm)).hexdigest()[:8]}"
        return [
            RunDirectory(self._runs_directory / directory_name / f"seed-{seed}")
            for seed in range(seed_count)
        ]

    def write_results(self, comparison: Comparison) -> None:
        """Write the JSON file, the table and the plot. Different earlier results are renamed.

        Raises:
            InputError: If another program has since written one of the files, or writing fails.
        """
        if self._read_results() not in (None, comparison):
            self._archive_results()
        json_path, table_path, plot_path = self._get_result_paths(self._result_name)
        # Write the JSON file first: `_read_results` validates the table and the plot with it.
        if not json_path.exists():
            write_json(json_path, asdict(comparison))
        if not table_path.exists():
            with write_atomically(table_path) as temporary_path:
                temporary_path.write_text(format_comparison_table(comparison), encoding="utf-8")
        if not plot_path.exists():
            write_comparison_plot(comparison, plot_path)

    def _get_result_paths(self, name: str) -> list[Path]:
        return [self.path / f"{name}{suffix}" for suffix in _RESULT_SUFFIXES]

    def _read_results(self) -> Comparison | None:
        """Return the earlier results, after checking by content that `compare` wrote each file."""
        json_path, table_path, plot_path = paths = self._get_result_paths(self._result_name)
        comparison, verified_paths = None, []
        with suppress(OSError, ValueError):
            comparison = TypeAdapter(Comparison).validate_json(json_path.read_bytes())
            verified_paths.append(json_path)
        if comparison:
            with suppress(OSError, ValueError):
                if table_path.read_text(encoding="utf-8") == format_comparison_table(comparison):
                    verified_paths.append(table_path)
            with suppress(OSError), Image.open(plot_path) as plot:
                if plot.width == PLOT_WIDTH and "Matplotlib" in plot.info.get("Software", ""):
                    verified_paths.append(plot_path)
        for path in paths:
            if os.path.lexists(path) and path not in verified_paths:
                raise InputError(
                    f"{path} already exists, and is not an unmodified result of `medkco compare`. "
                    "Rename it, or choose another output directory."
                )
        return comparison

    def _archive_results(self) -> None:
        candidate_names = (f"{self._result_name}-{archive_number}" for archive_number in count(1))
        archive_name = next(
            name
            for name in candidate_names
            if not any(map(os.path.lexists, self._get_result_paths(name)))
        )
        for path in reversed(self._get_result_paths(self._result_name)):
            if path.exists():
                path.rename(path.with_stem(archive_name))
        print_notice(f"Renamed the previous results to {self.path / archive_name}.*")


def _iterate_runs(directory: Path, pattern: str) -> Iterator[RunDirectory]:
    return (run for run in map(RunDirectory, sorted(directory.glob(pattern))) if run.exists)
