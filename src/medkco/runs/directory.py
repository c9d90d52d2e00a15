"""The run directory. Only this module defines the file names of a run."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from medkco.data.audit.identities import Identities
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError, format_bullet_list
from medkco.files import (
    StrPath,
    check_writable,
    hash_files,
    read_json,
    remove_staging_directories,
    write_atomically,
    write_json,
)
from medkco.progress import print_notice
from medkco.runs.definition import (
    FORMAT_VERSION,
    RunDefinition,
    build_metadata,
    compare_definitions,
    compare_rows,
)
from medkco.runs.metrics import MetricsRecord, read_json_lines
from medkco.runs.stages import StageSummary


class TrainingIdentities(NamedTuple):
    """The data that a model was trained on.

    Attributes:
        identities: One entry per run that contributed to the weights, oldest first.
        is_complete: False if any of those runs is unknown.
    """

    identities: Sequence[Identities] = ()
    is_complete: bool = False


class RunDirectory:
    """The files of one training run. Constructing it does not access the disk.

    Args:
        path: The directory, which need not exist.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.model_directory = self.path / "model"
        self.captioner_directory = self.path / "captioner"
        self.tensorboard_directory = self.path / "tensorboard"
        self.checkpoint_path = self.path / "checkpoint.safetensors"
        self.training_embeddings_path = self.path / "training-images.safetensors"
        self.metrics_path = self.path / "metrics.jsonl"
        self.score_cache_path = self.path / ".score-cache.json"
        self.report_path = self.path / "report.html"
        self._lock_path = self.path / ".lock"
        self._metadata_path = self.path / "run.json"
        self._plan_path = self.path / "plan.json"
        self._rows_path = self.path / "rows.parquet"
        self._exclusions_path = self.path / "left-out.parquet"
        self._ranking_path = self.path / "ranking.parquet"
        self._embeddings_directory = self.path / "features"
        self._embedded_rows_path = self._embeddings_directory / "rows.parquet"
        self._identities_directory = self.path / "trained-on"
        self._unknown_parent_marker = self._identities_directory / "unknown-start"
        self._overrides_path = self._identities_directory / "columns.json"

    @classmethod
    def from_model(cls, model: StrPath) -> Self:
        """Return the run that `model` denotes, which need not exist.

        Args:
            model: A run directory, its model or captioner directory, or a symlink to any of them.
        """
        path = Path(model).expanduser()
        # The model directory of a run may itself be a symlink, to a copy outside of any run.
        for directory in (Path(os.path.realpath(path)), path.absolute()):
            run = cls(directory.parent)
            if directory in (run.model_directory, run.captioner_directory) and run.exists:
                return run
        return cls(path)

    @property
    def exists(self) -> bool:
        """Whether the directory contains a run."""
        return self._metadata_path.is_file()

    @property
    def has_rows(self) -> bool:
        """Whether the run has stored its training and validation rows."""
        return self._rows_path.exists()

    @property
    def is_finished(self) -> bool:
        """Whether the run has saved its model or captioner."""
        return self.model_directory.exists() or self.captioner_directory.exists()

    def check_can_train(self, run_type: Literal["pretraining", "captioner"]) -> None:
        """Check that a run of `run_type` can be started or resumed here. Nothing is created.

        Raises:
            InputError: If the directory contains other files or a run of the other type, or is not
                writable.
        """
        if self.exists:
            stored_type = "pretraining" if "pack" in self.read_metadata() else "captioner"
            if stored_type != run_type:
                raise InputError(
                    f"{self.path} contains a {stored_type} run, not a {run_type} run. Choose "
                    "another directory."
                )
        # Hidden files may be the lock or a temporary file of a process that was killed.
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise InputError(
                f"{self.path} exists and is not a run. Choose a new or empty directory."
            )
        check_writable(self.path)

    @contextmanager
    def open_for_training(
        self, definition: RunDefinition, samples: SampleTable, environment: Mapping[str, Any]
    ) -> Iterator[None]:
        """Lock the directory, and start a run in it or verify that its run is the same one.

        Call `check_can_train` first.

        Args:
            definition: The settings and inputs that must match on resume.
            samples: The scanned samples. Their training and validation rows must not change either.
            environment: Values to store without comparing them, such as the device.

        Raises:
            InputError: If the directory contains another run, or is locked.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock_path, blocking=False).acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        with lock:
            used_samples = samples.select_splits("train", "val")
            rows = used_samples.rows.assign(digest=used_samples.scan.digests)
            if self.exists:
                self._check_unchanged(definition, rows)
                self._update_training_patients(samples.select_splits("train"))
            else:
                metadata = build_metadata(definition, environment)
                write_json(self._metadata_path, metadata, private=True)
            if not self.is_finished:
                remove_staging_directories(self.path)
            _write_table_once(self._rows_path, rows)
            _write_table_once(self._exclusions_path, samples.exclusions)
            yield

    def read_metadata(self) -> dict[str, Any]:
        """Return the stored definition, with the format version and the library versions.

        Raises:
            InputError: If the directory contains no run, or a run of a newer format.
        """
        if not self.exists:
            raise InputError(
                f"{self.path} is not a run directory: it has no {self._metadata_path.name}."
            )
        return read_json(self._metadata_path, FORMAT_VERSION)

    def read_patient_overrides(self) -> dict[str, str]:
        """Return the `--column` overrides for `patient` and `source` that training used."""
        if self.exists:
            return self.read_metadata().get("columns", {})
        return read_json(self._overrides_path) if os.access(self._overrides_path, os.R_OK) else {}

    def add_patient_overrides(self, overrides: Mapping[str, str]) -> None:
        """Merge `overrides` into those that `read_patient_overrides` returns."""
        metadata = self.read_metadata()
        stored_overrides = metadata.get("columns", {})
        if not overrides.items() <= stored_overrides.items():
            metadata["columns"] = {**stored_overrides, **overrides}
            write_json(self._metadata_path, metadata, private=True)

    def ensure_tracker_id(self) -> str:
        """Return the random id of this run in experiment trackers, which the first call stores."""
        metadata = self.read_metadata()
        if "tracker_id" not in metadata:
            metadata["tracker_id"] = uuid.uuid4().hex
            write_json(self._metadata_path, metadata, private=True)
        return metadata["tracker_id"]

    def read_rows(self) -> pd.DataFrame:
        """Return the training and validation rows."""
        return pd.read_parquet(self._rows_path)

    def read_training_rows(self) -> pd.DataFrame:
        """Return the training rows, in the order in which the run indexes them."""
        rows = self.read_rows()
        return rows[rows["split"] != "val"].reset_index(drop=True)

    def count_exclusions(self) -> dict[str, int]:
        """Return the number of excluded rows per reason."""
        exclusions = _read_optional_table(self._exclusions_path)
        return {} if exclusions is None else exclusions["reason"].value_counts().to_dict()

    def read_metrics(self) -> list[MetricsRecord]:
        """Return one record per training step and per validation, in order."""
        return read_json_lines(self.metrics_path)

    def read_plan(self) -> list[StageSummary]:
        """Return the stages of the run's plan."""
        return [StageSummary(**stage) for stage in read_json(self._plan_path)["stages"]]

    def write_plan(self, stages: Sequence[StageSummary]) -> None:
        """Store `stages`, replacing any earlier plan."""
        step_count = sum(stage.steps for stage in stages)
        write_json(self._plan_path, {"steps": step_count, "stages": list(map(asdict, stages))})

    def read_ranking(self) -> pd.DataFrame | None:
        """Return the cluster and typicality of each captioned row, or None before the ranking."""
        return _read_optional_table(self._ranking_path)

    def write_ranking(self, ranking: pd.DataFrame) -> None:
        """Store `ranking`, unless the run already has one."""
        _write_table_once(self._ranking_path, ranking)

    def read_embedded_rows(self) -> pd.DataFrame | None:
        """Return the rows of `read_embeddings`, or None before the first validation."""
        return _read_optional_table(self._embedded_rows_path)

    def read_embeddings(self, step: int) -> NDArray[np.float16] | None:
        """Return the embeddings, of shape (rows, dimension), stored at `step`, or None."""
        path = self._get_embeddings_path(step)
        return np.load(path) if path.exists() else None

    def write_embeddings(
        self, step: int, rows: pd.DataFrame, embeddings: NDArray[np.float16]
    ) -> None:
        """Store the image `embeddings` of `rows` at `step`. `rows` is the same at every step."""
        self._embeddings_directory.mkdir(mode=0o700, exist_ok=True)
        _write_table_once(self._embedded_rows_path, rows)
        with write_atomically(self._get_embeddings_path(step), private=True) as temporary_path:
            np.save(temporary_path, embeddings)

    def read_training_identities(self) -> TrainingIdentities:
        """Return the identities of the training samples of this run and of its ancestors.

        The result is empty and incomplete if the directory contains no run.

        Raises:
            InputError: If the current user has no permission to read them.
        """
        # `glob` ignores a permission error, which would disable the leak check.
        if self._identities_directory.exists() and not os.access(
            self._identities_directory, os.R_OK
        ):
            raise InputError(
                f"Cannot check for leaks: no permission to read {self._identities_directory}. "
                "Ask its owner for access."
            )
        paths = sorted(self._identities_directory.glob("*.npz"), key=lambda path: int(path.stem))
        entries = [Identities.read_file(path) for path in paths]
        if entries and entries[-1].format_version == 1 and self.has_rows:
            entries[-1] = entries[-1].upgrade_format(self.read_training_rows())
        is_complete = bool(entries) and not self._unknown_parent_marker.exists()
        return TrainingIdentities(entries, is_complete)

    def write_training_identities(
        self,
        samples: SampleTable | None,
        parent: Self | None,
        overrides: Mapping[str, str] | None = None,
    ) -> None:
        """Store the identities of the training samples, unless they are already stored.

        Args:
            samples: The scanned training samples, or None if the weights are those of `parent`.
            parent: The run that provided the initial weights, or None for public weights.
            overrides: For a model or classifier directory outside of a run, the `patient` and
                `source` overrides to store in addition to those of `parent`.
        """
        if self._identities_directory.exists():
            return
        inherited = parent.read_training_identities() if parent else TrainingIdentities((), True)
        own_entries = [] if samples is None else [Identities.from_samples(samples)]
        overrides = {**(parent.read_patient_overrides() if parent else {}), **(overrides or {})}
        with write_atomically(self._identities_directory, private=True) as temporary_directory:
            temporary_directory.mkdir()
            for index, entry in enumerate([*inherited.identities, *own_entries]):
                entry.write_file(temporary_directory / f"{index}.npz")
            if not inherited.is_complete:
                (temporary_directory / self._unknown_parent_marker.name).touch()
            if overrides and not self.exists:
                write_json(temporary_directory / self._overrides_path.name, overrides)

    def hash_training_identities(self) -> str:
        """Return a digest of the files that store the identities of the training samples."""
        return hash_files(sorted(self._identities_directory.glob("*")))

    def _update_training_patients(self, samples: SampleTable) -> None:
        """Store the patient ids and sources that were added or corrected since the run started."""
        entries = self.read_training_identities().identities
        if not entries or entries[-1].format_version == 1:
            return
        updated = Identities.from_samples(samples).add_removed_patients(entries[-1])
        if not np.array_equal(updated.patients, entries[-1].patients):
            print_notice(f"Updated the patient ids that leak checks of {self.path} use.")
            updated.write_file(self._identities_directory / f"{len(entries) - 1}.npz")

    def _get_embeddings_path(self, step: int) -> Path:
        return self._embeddings_directory / f"step-{step}.npy"

    def _check_unchanged(self, definition: RunDefinition, rows: pd.DataFrame) -> None:
        differences = compare_definitions(self.read_metadata(), definition, self._metadata_path)
        if self.has_rows:
            differences = compare_rows(self.read_rows(), rows) + differences
        if differences:
            raise InputError(
                f"{self.path} contains a run with other settings or data:\n"
                f"{format_bullet_list(differences)}\n"
                "Repeat its command to resume it, or choose another directory."
            )


def _read_optional_table(path: Path) -> pd.DataFrame | None:
    return pd.read_parquet(path) if path.exists() else None


def _write_table_once(path: Path, table: pd.DataFrame) -> None:
    if not path.exists():
        with write_atomically(path, private=True) as temporary_path:
            table.to_parquet(temporary_path, index=False)
