"""`medkco plan`: the stages of a run, without training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from medkco.data.audit.training_samples import check_training_images
from medkco.data.batching.pairs import Pairs
from medkco.data.samples.manifest import ManifestSource, read_manifest
from medkco.files import StrPath
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack
from medkco.runs.stages import StageSummary
from medkco.settings.overrides import merge_overrides
from medkco.training.pretraining.planning import build_plan, needs_ranking, summarize_stages
from medkco.workflows.configuration import resolve_training_settings, select_training_samples


@dataclass(frozen=True)
class PlanSummary:
    """The stages, row counts and settings that `train` would use.

    Attributes:
        rows: The number of training rows.
        steps: The total number of steps.
        stages: The name and size of each stage.
        estimated: Whether the sizes of the description stages will change with the ranking.
        left_out: The number of excluded rows per reason.
        settings: All resolved settings, nested.
    """

    rows: int
    steps: int
    stages: list[StageSummary]
    estimated: bool
    left_out: dict[str, int]
    settings: dict[str, Any]


def plan(
    manifests: ManifestSource | Sequence[ManifestSource],
    modality: StrPath | Pack | None = None,
    *,
    preset: str | None = None,
    framework: str | None = None,
    recipe: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    hold_out: Sequence[str] | None = None,
    drop_unreadable: bool | None = None,
    drop_leaks: bool | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> PlanSummary:
    """Compute the stages and settings of a run. The arguments are those of `train`, except `out`.

    Images are opened only if `data.drop_unreadable` or `data.drop_leaks` is set.

    Returns:
        The stages, row counts and resolved settings.

    Raises:
        InputError: If the data or a setting is invalid.
    """
    pack = load_pack(modality)
    overrides = merge_overrides(
        config,
        settings,
        preset=preset,
        framework=framework,
        recipe=recipe,
        steps=steps,
        seed=seed,
        hold_out=hold_out,
        drop_unreadable=drop_unreadable,
        drop_leaks=drop_leaks,
    )
    run_settings = resolve_training_settings(overrides, pack)
    data_settings, curriculum = run_settings.data, run_settings.curriculum
    rows = read_manifest(
        manifests, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    samples = select_training_samples(rows, HoldOut(pack, data_settings.hold_out), data_settings)
    if data_settings.drop_unreadable or data_settings.drop_leaks:
        samples = check_training_images(
            samples,
            None,
            drop_unreadable=data_settings.drop_unreadable,
            drop_leaks=data_settings.drop_leaks,
        )
    pairs = Pairs.from_rows(samples.select_splits("train").rows)
    run_plan = build_plan(pairs, pack, run_settings)
    return PlanSummary(
        rows=len(pairs.rows),
        steps=run_plan.steps,
        stages=summarize_stages(run_plan, pairs),
        estimated=needs_ranking(pairs, curriculum) and curriculum.cut == "width",
        left_out=samples.count_exclusions(),
        settings=run_settings.model_dump(mode="json"),
    )
