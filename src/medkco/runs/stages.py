"""Descriptions of the stages of a run's plan."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StageSummary:
    """The size of one stage. The attribute names are stored in runs and printed as JSON.

    Attributes:
        name: The name in logs and reports.
        level: "description" if the stage samples any caption, else "label".
        rows: The number of manifest rows that the stage samples from.
        pairs: The number of image-text pairs. A row with labels and a caption gives two.
        steps: The number of training steps.
    """

    name: str
    level: str
    rows: int
    pairs: int
    steps: int


@dataclass(frozen=True)
class StageSpan:
    """A stage with its range of steps.

    Attributes:
        number: The one-based index among the stages that have steps.
        summary: The name and size of the stage.
        start_step: The number of steps completed before the stage.
        end_step: The number of steps completed after the stage.
    """

    number: int
    summary: StageSummary
    start_step: int
    end_step: int
