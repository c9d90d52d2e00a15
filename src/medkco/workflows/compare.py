"""`medkco compare`: training and scoring of several configurations over several seeds."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from medkco.data.samples.manifest import (
    ManifestOptions,
    ManifestSource,
    ensure_list,
    get_source_name,
)
from medkco.errors import InputError, check_is_list
from medkco.evaluation.comparison import Comparison, RunOutcome, summarize_outcomes
from medkco.files import StrPath, hash_files
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack
from medkco.models.model import Model
from medkco.progress import is_main_process, print_notice
from medkco.runs.metrics import get_validation_metrics
from medkco.runs.migration import load_run_pack
from medkco.schema import flatten_dict
from medkco.settings.overrides import merge_overrides
from medkco.settings.studies import STUDIES, parse_arm
from medkco.workflows.compare_directory import ComparisonDirectory
from medkco.workflows.compare_scores import Benchmark, BenchmarkScore, BenchmarkScorer
from medkco.workflows.configuration import select_default_preset
from medkco.workflows.inputs import ensure_model
from medkco.workflows.plan import plan
from medkco.workflows.train import train

type TestSource = ManifestSource | Benchmark

_CURVE_POINT_COUNT = 4


def compare(
    manifests: ManifestSource | Sequence[ManifestSource],
    modality: StrPath | None = None,
    *,
    tests: TestSource | Sequence[TestSource],
    out: StrPath,
    study: str = "recipes",
    arms: Sequence[str] = (),
    references: Sequence[Model | StrPath] = (),
    seeds: int = 3,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Train each arm with each seed, score the runs, and write a table and a plot.

    Args:
        manifests: Training table files, DataFrames or directories with one subdirectory per class.
        modality: "cfp", "oct", "cxr", or the path of a knowledge pack.
        tests: The test manifests, or benchmarks.
        out: The output directory. Its runs are resumed or reused, also by other studies.
        study: The name of a predefined list of arms.
        arms: Arms written as RECIPE,KEY=VALUE,..., which replace those of `study`.
        references: Models, such as published ones, that are scored on the same test rows without
            training. `modality` supplies the prompts of those that have no pack.
        seeds: The number of runs per arm.
        settings: Settings of all arms. An arm's own overrides take precedence.
        **options: Other arguments of `train`, such as `preset`, `steps`, `columns` or
            `where`. The options that read manifests also apply to `tests`.

    Returns:
        The scores and validation curves of each arm.

    Raises:
        InputError: If an argument, the data or a setting is invalid, or an unrelated file exists at
            a result path in `out`.
        TrainingStopped: After a signal, or if a loss is not finite.
    """
    _check_arguments(study, arms, references, seeds)
    # Validate every output, arm and test before the first run starts.
    comparison_directory = ComparisonDirectory(out, "arms" if arms else study)
    manifests, benchmarks = ensure_list(manifests), _convert_to_benchmarks(tests)
    check_inputs = _build_modification_check(
        [modality, *manifests, *(benchmark.manifest for benchmark in benchmarks)]
    )
    shared_modality = _resolve_modality(comparison_directory, modality)
    read_options = {key: options.pop(key, None) for key in ManifestOptions.__annotations__}
    shared_overrides = merge_overrides(options.pop("config", None), settings, **options)
    shared_overrides["preset"] = _resolve_preset(comparison_directory, shared_overrides)
    settings_by_arm, runs_by_arm = {}, {}
    for arm in arms or STUDIES[study]:
        overrides = shared_overrides | parse_arm(arm)
        plan_summary = plan(manifests, shared_modality, settings=overrides, **read_options)
        # Passing every setting explicitly makes `train` reject a run that used other defaults.
        settings_by_arm[arm] = arm_settings = flatten_dict(plan_summary.settings)
        if arm_settings["runtime.validate_every"] is None:
            arm_settings["runtime.validate_every"] = math.ceil(
                plan_summary.steps / _CURVE_POINT_COUNT
            )
        runs_by_arm[arm] = comparison_directory.resolve_runs(arm, arm_settings, seeds)
        for run in runs_by_arm[arm]:
            run.check_can_train("pretraining")
    frameworks = {arm_settings["model.framework"] for arm_settings in settings_by_arm.values()}
    scorer = BenchmarkScorer(
        benchmarks,
        load_pack(shared_modality),
        "filip" if "filip" in frameworks else "clip",
        read_options,
        any(arm_settings["data.drop_unreadable"] for arm_settings in settings_by_arm.values()),
    )

    reference_models = _load_references(references, shared_modality, scorer, settings_by_arm)

    outcomes: dict[str, list[RunOutcome]] = {arm: [] for arm in settings_by_arm}
    for seed in range(seeds):
        for arm, arm_settings in settings_by_arm.items():
            print_notice(f"Arm {arm}, seed {seed}.")
            run = runs_by_arm[arm][seed]
            check_inputs()
            train(
                manifests,
                shared_modality,
                out=run.path,
                seed=seed,
                settings=arm_settings,
                **read_options,
            )
            scores = scorer.score_run(run, arm_settings["runtime.device"], check_inputs)
            _print_exclusions(benchmarks, scores)
            curves = get_validation_metrics(run.read_metrics())
            outcomes[arm].append(RunOutcome(_name_scores(benchmarks, scores), curves))

    outcomes = dict(zip(_format_arm_names(list(outcomes)), outcomes.values(), strict=True))
    first_run = next(iter(runs_by_arm.values()))[0]
    for name, model in reference_models.items():
        print_notice(f"Scoring {name}.")
        scores = scorer.score_reference(model, first_run)
        outcomes[name] = [RunOutcome(_name_scores(benchmarks, scores), {})] * seeds
    check_inputs()
    _check_same_metrics(outcomes)
    comparison = summarize_outcomes(outcomes)
    if is_main_process():
        comparison_directory.write_results(comparison)
    return comparison


def _check_arguments(study: str, arms: object, references: object, seeds: int) -> None:
    if study not in STUDIES:
        raise InputError(f"Unknown study '{study}'. Choose from: {', '.join(STUDIES)}.")
    if seeds < 2:
        raise InputError(f"seeds must be at least 2 to estimate the variance, got {seeds}.")
    check_is_list(arms or (), "arms")
    check_is_list(references, "references")


def _convert_to_benchmarks(tests: TestSource | Sequence[TestSource]) -> list[Benchmark]:
    sources = [tests] if isinstance(tests, Benchmark) else ensure_list(tests)
    if not sources:
        raise InputError("`tests` must contain at least one test manifest.")
    return [source if isinstance(source, Benchmark) else Benchmark(source) for source in sources]


def _load_references(
    references: Sequence[Model | StrPath],
    modality: StrPath | Pack | None,
    scorer: BenchmarkScorer,
    settings_by_arm: Mapping[str, Mapping[str, Any]],
) -> dict[str, Model]:
    """Return the reference models by row name, on the device of the first arm."""
    device = next(iter(settings_by_arm.values()))["runtime.device"]
    models = [ensure_model(reference, device, modality) for reference in references]
    sources = [
        model.network.config.image.origin if isinstance(reference, Model) else str(reference)
        for reference, model in zip(references, models, strict=True)
    ]
    short_paths = _shorten_absolute_paths(sources)
    for source, model in zip(sources, models, strict=True):
        scorer.check_reference(model, source)
    names = (f"reference {short_paths.get(source, source)}" for source in sources)
    return dict(zip(_add_suffixes_to_duplicates(names), models, strict=True))


def _build_modification_check(sources: Sequence[object]) -> Callable[[], None]:
    """Return a function that raises if a file in `sources` changes. Each run rereads them."""
    paths = [Path(source).expanduser() for source in sources if isinstance(source, str | PathLike)]
    digests = {path: hash_files([path]) for path in paths}

    def check_file_digests() -> None:
        for path, digest in digests.items():
            if hash_files([path]) != digest:
                raise InputError(f"{path} was modified during the comparison. Repeat the command.")

    return check_file_digests


def _resolve_modality(
    directory: ComparisonDirectory, modality: StrPath | None
) -> StrPath | Pack | None:
    """Return the earlier version of a built-in pack if a run uses one, otherwise `modality`."""
    current_content = load_pack(modality).model_dump()
    run_packs = (load_run_pack(run, modality) for run in directory.iterate_runs())
    return next((pack for pack in run_packs if pack.model_dump() != current_content), modality)


def _resolve_preset(directory: ComparisonDirectory, overrides: Mapping[str, Any]) -> str:
    """Return one preset for all arms, `paper` included. An existing study keeps its preset."""
    if "preset" in overrides:
        return overrides["preset"]
    runs = (run for run in directory.iterate_runs() if "preset=" not in run.path.parent.name)
    run = next(runs, None)
    return run.read_metadata()["settings"]["preset"] if run else select_default_preset(overrides)


def _print_exclusions(benchmarks: Sequence[Benchmark], scores: Sequence[BenchmarkScore]) -> None:
    for benchmark, score in zip(benchmarks, scores, strict=True):
        exclusion_descriptions = [
            f"{row_count:,} {reason}"
            for reason, row_count in score.exclusion_counts.items()
            if row_count
        ]
        if exclusion_descriptions:
            print_notice(
                f"{get_source_name(benchmark.manifest)}: scored {score.image_count:,} images, and "
                f"excluded these rows: {', '.join(exclusion_descriptions)}."
            )


def _check_same_metrics(outcomes: Mapping[str, Sequence[RunOutcome]]) -> None:
    """Check that `outcomes` share their metrics, which depend on each run's excluded test rows."""
    test_names = {
        tuple(outcome.scores) for arm_outcomes in outcomes.values() for outcome in arm_outcomes
    }
    if len(test_names) > 1:
        raise InputError(
            "The runs cannot be compared, because different test rows remain for them and give "
            "different metrics. Pass test rows that no arm has trained on."
        )


def _name_scores(
    benchmarks: Sequence[Benchmark], scores: Sequence[BenchmarkScore]
) -> dict[str, float]:
    """Key `scores` by unique names with no absolute path and no content of a DataFrame."""
    source_names = [get_source_name(benchmark.manifest) for benchmark in benchmarks]
    short_paths = _shorten_absolute_paths(source_names)
    test_names = _add_suffixes_to_duplicates(
        f"{short_paths.get(name, name)}: {benchmark.split} {benchmark.task} {score.metric}"
        + (f" of {'; '.join(benchmark.labels)}" if benchmark.labels else "")
        + (", adapted to the test images" if benchmark.adapt else "")
        for name, benchmark, score in zip(source_names, benchmarks, scores, strict=True)
    )
    return {name: score.value for name, score in zip(test_names, scores, strict=True)}


def _format_arm_names(arms: Sequence[str]) -> list[str]:
    """Return unique names that contain no absolute path."""
    short_paths = _shorten_absolute_paths(
        value for arm in arms for value in parse_arm(arm).values()
    )
    return _add_suffixes_to_duplicates(
        re.sub("(?<==)[^,]+", lambda match: short_paths.get(match[0].rstrip(), match[0]), arm)
        for arm in arms
    )


def _shorten_absolute_paths(values: Iterable[str]) -> dict[str, str]:
    """Map each absolute path in `values` to its base name, or parent/name if ambiguous."""
    paths = {value: Path(value) for value in values if Path(value).is_absolute()}
    name_counts = Counter(path.name for path in paths.values())
    return {
        value: path.name
        if name_counts[path.name] == 1
        else Path(path.parent.name, path.name).as_posix()
        for value, path in paths.items()
    }


def _add_suffixes_to_duplicates(names: Iterable[str]) -> list[str]:
    unique_names: list[str] = []
    for name in names:
        unique_name, occurrence_count = name, 1
        while unique_name in unique_names:
            occurrence_count += 1
            unique_name = f"{name} ({occurrence_count})"
        unique_names.append(unique_name)
    return unique_names
