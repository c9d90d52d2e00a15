"""Check the training step of a GPU on a CPU: graph breaks, compilations and host synchronizations.

python benchmarks/static_step.py odir5k/manifest.csv openi/manifest-frontal.csv
python benchmarks/static_step.py FUNDUS REPORTS --backend inductor --steps 20 --cases reports

Each case trains tiny encoders twice: eagerly with dynamic shapes, as on a CPU, and compiled with
static shapes, as on a GPU. Dropout is off, because the two layouts have different masks.

The loss difference at equal weights is the rounding error of a step. That between the two runs also
covers the gradients, but training amplifies it.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
import transformers
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import SMALL_ENCODERS

import medkco
from medkco.runs.directory import RunDirectory
from medkco.training.cuda_graphs import compute_bucket
from medkco.training.optimizer import enter_training_mode
from medkco.training.step import TrainingStep
from medkco.training.task import Task

SETTINGS = {
    "preset": "base",
    "model.image_encoder": "test_resnet",
    "model.pretrained": False,
    "model.image_size": 32,
    "model.embedding_size": 32,
    "model.feature_dropout": 0,
    "optimizer.batch_size": 48,
    # The ranking depends on the weights, so rounding could change the batches.
    "curriculum.descriptions": False,
    "runtime.device": "cpu",
    "runtime.precision": "fp32",
}
# The option that names the manifest, the modality and further settings, by case.
CASES = {
    "fundus": ("fundus_manifest", "cfp", {}),
    "fundus-frozen": (
        "fundus_manifest",
        "cfp",
        {"preset": "gpu", "model.image_encoder": "test_vit"},
    ),
    "reports": ("reports_manifest", None, {}),
    "reports-filip": ("reports_manifest", None, {"model.framework": "filip"}),
}


class RunObservations(NamedTuple):
    """The measurements of one run.

    Attributes:
        task: The trained task.
        inputs: The batch and the schedule of each step.
        losses: The loss of each step.
        reference_losses: The loss of another run's task at the weights of each step.
        compilations: The number of compiled graphs, by the input shapes that caused them.
        graph_break_count: The number of graph breaks.
        synchronization_count: The total of a `SynchronizationCounter`.
    """

    task: Task
    inputs: list[tuple]
    losses: np.ndarray
    reference_losses: np.ndarray
    compilations: Counter
    graph_break_count: int
    synchronization_count: int


class SynchronizationCounter(TorchDispatchMode):
    """Counts the operators that on a GPU would read a tensor on the host, or copy one from it."""

    def __init__(self):
        super().__init__()
        self.count = 0

    @classmethod
    def ignore_compile_internals(cls):
        """Let `torch.compile` work under this mode, which then sees the compiled operators."""
        return True

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is torch.ops.aten.index.Tensor:
            self.count += any(getattr(index, "dtype", None) == torch.bool for index in arguments[1])
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            is_host_tensor = operator is torch.ops.aten.lift_fresh.default
            self.count += is_host_tensor or not tags.isdisjoint(operator.tags)
        return operator(*arguments, **options or {})

    def count_method_calls(self, name):
        """Return a patch that counts a `Tensor` method which bypasses the dispatcher."""
        method = getattr(torch.Tensor, name)

        def call_method(*arguments, **options):
            self.count += 1
            return method(*arguments, **options)

        return mock.patch.object(torch.Tensor, name, call_method)


def write_text_encoder(output_directory):
    """Write a real tokenizer and the config of a tiny BERT without dropout."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_ENCODERS[1])
    tokenizer.save_pretrained(output_directory)
    transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_attention_heads=1,
        num_hidden_layers=2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    ).save_pretrained(output_directory)


@torch.no_grad()
def compute_reference_loss(reference, task, step_index):
    """Return the loss of the run `reference` at `step_index`, with the weights of `task`."""
    reference.task.load_state_dict(task.state_dict())
    enter_training_mode(reference.task)
    return reference.task(*reference.inputs[step_index])["loss"].item()


def measure_run(manifest, modality, settings, run_directory, reference=None):
    """Train on the training rows of `manifest`, and observe what a CUDA graph would contain."""
    compilations, synchronizations = Counter(), SynchronizationCounter()
    update_weights, task, step_inputs, reference_losses = TrainingStep.update_weights, None, [], []

    def observe_step(step, *inputs):
        nonlocal task
        task = step._task
        if reference:
            reference_losses.append(compute_reference_loss(reference, task, len(step_inputs)))
        step_inputs.append(inputs[:2])
        graph_count = counters["stats"]["unique_graphs"]
        with (
            synchronizations,
            synchronizations.count_method_calls("tolist"),
            synchronizations.count_method_calls("numpy"),
        ):
            metrics = update_weights(step, *inputs)
        compilations[compute_bucket(inputs)] += counters["stats"]["unique_graphs"] - graph_count
        return metrics

    torch.compiler.reset()
    counters.clear()
    with mock.patch.object(TrainingStep, "update_weights", observe_step):
        medkco.train(
            manifest, modality, out=run_directory, where="split == train", settings=settings
        )
    records = RunDirectory(run_directory).read_metrics()
    return RunObservations(
        task,
        step_inputs,
        np.array([record["loss"] for record in records if "loss" in record]),
        np.array(reference_losses),
        compilations,
        counters["graph_break"].total(),
        synchronizations.count,
    )


def print_case(name, options, directory):
    """Train one of `CASES` in both ways under `directory`, and print its table row."""
    manifest_option, modality, case_settings = CASES[name]
    manifest = getattr(options, manifest_option)
    settings = SETTINGS | case_settings
    settings |= {"steps": options.step_count, "model.text_encoder": str(directory / "bert")}
    eager = measure_run(manifest, modality, settings, directory / f"{name}-eager")
    settings |= {"runtime.static_shapes": True, "runtime.compile": True}
    force_backend = None if options.backend == "inductor" else options.backend
    with torch.compiler.set_stance(force_backend=force_backend):
        static = measure_run(manifest, modality, settings, directory / f"{name}-static", eager)
    columns = [
        name,
        static.graph_break_count,
        ", ".join(map(str, static.compilations.values())),
        f"{static.synchronization_count} ({eager.synchronization_count})",
        f"{np.abs(static.losses - static.reference_losses).max():.1e}",
        f"{np.abs(static.losses - eager.losses).max():.1e}",
        f"{eager.losses.mean():.2f}",
    ]
    print(f"| {' | '.join(map(str, columns))} |", flush=True)


def main():
    """Print a Markdown table with one row per case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fundus_manifest", help="labeled fundus photographs, with a split column")
    parser.add_argument("reports_manifest", help="images with reports, with a split column")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--steps", dest="step_count", type=int, default=200)
    parser.add_argument("--backend", default="aot_eager", choices=["aot_eager", "inductor"])
    options = parser.parse_args()
    print(
        "| Case | Graph breaks | Graphs compiled in each bucket | Host synchronizations (with "
        "dynamic shapes) | Largest loss difference: at equal weights | Between runs | Mean loss |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        write_text_encoder(Path(directory, "bert"))
        for name in options.cases:
            print_case(name, options, Path(directory))


if __name__ == "__main__":
    main()
