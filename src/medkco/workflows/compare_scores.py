"""The benchmarks of `medkco compare`, and the cache of their scores."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from medkco.data.samples.manifest import ManifestSource, get_source_name, read_manifest
from medkco.data.samples.rows import select_split
from medkco.errors import InputError
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.fitted_classifier import select_classifier_classes
from medkco.evaluation.results import compute_primary_metric
from medkco.evaluation.selection import SampleSelector
from medkco.evaluation.tasks import EvaluationRequest, build_evaluator
from medkco.files import write_json
from medkco.knowledge.pack import Pack
from medkco.models.digests import hash_model
from medkco.models.fitted_classifier import Classifier
from medkco.models.model import Model
from medkco.runs.directory import RunDirectory, TrainingIdentities
from medkco.workflows.evaluate import evaluate, find_run
from medkco.workflows.inputs import read_evaluation_rows


@dataclass(frozen=True)
class Benchmark:
    """A test manifest with its evaluation options. The attributes are arguments of `evaluate`.

    Attributes:
        manifest: A table file, a DataFrame or a directory with one subdirectory per class.
        task: "zero-shot", "retrieval" or "probe".
        split: The split to score: "test", "val", "train" or "all".
        labels: The classes. By default, every label of the scored rows.
        half: Encode images in 16-bit precision where that is faster.
        adapt: First adapt the model to the scored images.
    """

    manifest: ManifestSource
    task: str = "zero-shot"
    split: str = "test"
    labels: Sequence[str] = ()
    half: bool = False
    adapt: bool = False


@dataclass(frozen=True)
class BenchmarkScore:
    """The primary metric of one run on one benchmark.

    Attributes:
        metric: The name of the metric.
        value: The value of the metric.
        image_count: The number of scored images.
        exclusion_counts: The number of excluded rows per reason.
    """

    metric: str
    value: float
    image_count: int
    exclusion_counts: dict[str, int]


_SCORE_CACHE_ADAPTER = TypeAdapter(dict[str, BenchmarkScore])


class BenchmarkScorer:
    """Scores runs on fixed benchmarks, and caches each score in its run.

    Args:
        benchmarks: The benchmarks.
        pack: The pack of the runs.
        framework: "filip" if any run uses it, and otherwise "clip".
        read_options: The `ManifestOptions` of the manifests.
        drop_unreadable: Exclude unreadable images instead of raising an error.

    Raises:
        InputError: If a benchmark cannot be scored.
    """

    def __init__(
        self,
        benchmarks: Sequence[Benchmark],
        pack: Pack,
        framework: str,
        read_options: Mapping[str, Any],
        drop_unreadable: bool,
    ) -> None:
        self._benchmarks = benchmarks
        self._shared_options = {**read_options, "drop_unreadable": drop_unreadable}
        self._pack, self._framework = pack, framework
        self._read_options, self._drop_unreadable = read_options, drop_unreadable
        self._benchmark_digests, self._sample_counts = [], []
        for benchmark in benchmarks:
            rows = read_manifest(benchmark.manifest, **read_options)
            evaluator = self._build_evaluator(benchmark, rows, TrainingIdentities())
            self._sample_counts.append(len(evaluator.samples))
            evaluation_options = (
                benchmark.task,
                benchmark.split,
                list(benchmark.labels),
                benchmark.half,
                benchmark.adapt,
            )
            digest = sha256(f"{version('medkco')} {evaluation_options}".encode())
            # Rows that are not scored still determine the classes and link patients.
            tables = [rows]
            for samples in evaluator.list_inputs():
                samples = samples.restore_excluded_rows()
                tables.append(samples.rows.assign(image=samples.scan.digests))
            for table in tables:
                digest.update(repr(list(table.columns)).encode())
                digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
            self._benchmark_digests.append(digest.hexdigest())

    def score_run(
        self, run: RunDirectory, device: str, check_inputs: Callable[[], None]
    ) -> list[BenchmarkScore]:
        """Return the score of a finished run on each benchmark.

        Args:
            run: The run.
            device: The device for inference.
            check_inputs: Called before a score is cached. Raises if a manifest has been modified.
        """
        score_cache = _read_score_cache(run)
        run_digest = f"{hash_model(run.path)}-{run.hash_training_identities()}"
        cache_keys = [f"{run_digest}-{digest}" for digest in self._benchmark_digests]
        for cache_key, benchmark in zip(cache_keys, self._benchmarks, strict=True):
            if cache_key not in score_cache:
                score_cache[cache_key] = self._score_model(run.path, benchmark, device)
                check_inputs()
                write_json(run.score_cache_path, _SCORE_CACHE_ADAPTER.dump_python(score_cache))
        return [score_cache[cache_key] for cache_key in cache_keys]

    def check_reference(self, model: Model, name: str) -> None:
        """Verify that the reference `model`, called `name`, can be scored as the arms are.

        Raises:
            InputError: If it trained on test rows, or is a classifier for another task.
        """
        for benchmark in self._benchmarks:
            if isinstance(model, Classifier) and benchmark.task == "zero-shot":
                self._check_classifier_task(model, name, benchmark)
        run = find_run(model)
        identities = run.read_training_identities()
        if not identities.identities:
            return
        for benchmark, sample_count in zip(self._benchmarks, self._sample_counts, strict=True):
            rows = read_evaluation_rows(run, benchmark.manifest, **self._read_options)
            if len(self._build_evaluator(benchmark, rows, identities).samples) < sample_count:
                raise InputError(
                    f"The reference {name} was trained on images or patients of "
                    f"{get_source_name(benchmark.manifest)}, so it cannot be scored on the same "
                    "rows as the arms. `medkco evaluate --versus` excludes those rows for both."
                )

    def score_reference(self, model: Model, run: RunDirectory) -> list[BenchmarkScore]:
        """Return the score of `model` on the rows of each benchmark that `run` is scored on."""
        model = replace(model, source=run.model_directory)
        return [self._score_model(model, test, str(model.device)) for test in self._benchmarks]

    def _check_classifier_task(
        self, classifier: Classifier, name: str, benchmark: Benchmark
    ) -> None:
        if benchmark.adapt:
            raise InputError(f"The reference {name} is a classifier, which cannot be adapted.")
        rows = select_split(
            read_manifest(benchmark.manifest, **self._read_options), benchmark.split
        )
        expected = ClassSet.from_rows(rows, self._pack, benchmark.labels)
        get_key = expected.pack.get_label_key
        expected_kind = "single-label" if expected.single_label else "multi-label"
        # This raises for requested labels that the classifier cannot select.
        with suppress(InputError):
            names = select_classifier_classes([classifier], benchmark.labels).names
            has_same_classes = set(map(get_key, names)) == set(map(get_key, expected.names))
            has_same_kind = (classifier.config.kind, classifier.target) == (expected_kind, None)
            if has_same_classes and has_same_kind:
                return
        raise InputError(
            f"The reference {name} is a classifier for the {classifier.config.kind} task "
            f"'{classifier.target or 'labels'}' ({'; '.join(classifier.classes)}), but the arms "
            f"are scored on the {expected_kind} labels of {get_source_name(benchmark.manifest)} "
            f"({'; '.join(expected.names)}). Pass the model that it was fitted from instead."
        )

    def _score_model(self, model: Model | Path, test: Benchmark, device: str) -> BenchmarkScore:
        evaluation = evaluate(model, **vars(test), **self._shared_options, device=device)
        return BenchmarkScore(
            *compute_primary_metric(evaluation), evaluation.images, evaluation.left_out
        )

    def _build_evaluator(
        self, benchmark: Benchmark, rows: pd.DataFrame, identities: TrainingIdentities
    ) -> Evaluator[Model]:
        request = EvaluationRequest(
            rows, benchmark.task, benchmark.split, benchmark.labels, adapt=benchmark.adapt
        )
        selector = SampleSelector(identities, drop_unreadable=self._drop_unreadable)
        return build_evaluator(request, self._pack, self._framework, selector)


def _read_score_cache(run: RunDirectory) -> dict[str, BenchmarkScore]:
    """Return the cached scores of `run`, or an empty dict if the cache is missing or corrupt."""
    with suppress(FileNotFoundError, ValidationError):
        return _SCORE_CACHE_ADAPTER.validate_json(run.score_cache_path.read_bytes())
    return {}
