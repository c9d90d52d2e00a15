"""Export of a model's towers or of a classifier as ONNX graphs, each verified against PyTorch."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from medkco.data.batching.tokens import get_max_tokens
from medkco.errors import InputError
from medkco.files import write_json
from medkco.knowledge.prompts import build_label_prompts
from medkco.models.classifier import define_log_odds
from medkco.models.classifier_head import convert_to_probabilities
from medkco.models.fitted_classifier import Classifier
from medkco.models.global_state import preserve_random_state, set_environment
from medkco.models.model import Model
from medkco.models.storage import CALIBRATION_FILE, TOKENIZER_FILE
from medkco.models.towers.base import TextTower
from medkco.progress import print_notice

type _GraphInputs = dict[str, Tensor]
type _InputSampler = Callable[[int], _GraphInputs]

_REQUIRED_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_TOLERANCE = 1e-4


class _Graph(NamedTuple):
    name: str
    module: nn.Module
    sample_inputs: _InputSampler
    output_name: str = "vectors"
    axes: tuple[str, ...] = ("batch",)


@preserve_random_state()
# ONNX Runtime sends telemetry unless this is set before it is imported.
@set_environment({"ORT_DISABLE_TELEMETRY": "1"})
def save_onnx(model: Model, output_directory: Path) -> None:
    """Write the graphs of a model or classifier, and the files that are needed to use them.

    A model gives `image.onnx`, `text.onnx`, the tokenizer, the calibration, `labels.json` and
    `config.json`. A classifier gives `classifier.onnx` and `config.json`.

    Args:
        model: The model or classifier, on the CPU.
        output_directory: The directory to write into.

    Raises:
        InputError: An ONNX package is missing, a tower cannot be exported, or a graph's output
            differs from PyTorch's by more than 1e-4.
    """
    if missing_packages := [name for name in _REQUIRED_PACKAGES if find_spec(name) is None]:
        raise InputError(
            f"ONNX export requires more packages: pip install {' '.join(missing_packages)}"
        )
    network, image_settings = model.network, model.network.config.image.input
    generator = torch.Generator().manual_seed(0)

    def sample_images(batch_size: int) -> _GraphInputs:
        shape = (batch_size, 3, image_settings.size, image_settings.size)
        return {"pixels": torch.rand(shape, generator=generator)}

    config: dict[str, Any] = {"image": image_settings.model_dump()}
    if isinstance(model, Classifier):
        write_json(output_directory / "config.json", config | model.config.model_dump(mode="json"))
        graphs = [_Graph("classifier", _ClassifierGraph(model), sample_images, "probabilities")]
    else:
        config |= {
            "framework": network.config.framework,
            "logit_scale": network.compute_scale().item(),
            "logit_bias": 0 if network.logit_bias is None else network.logit_bias.item(),
        }
        write_json(output_directory / "config.json", config)
        write_json(output_directory / CALIBRATION_FILE, model.calibration.model_dump(mode="json"))
        write_json(output_directory / "labels.json", _describe_labels(model))
        model.tokenizer.save(str(output_directory / TOKENIZER_FILE))
        sample_texts = partial(_sample_texts, model.tokenizer, generator)
        graphs = [
            _Graph("image", network.image, sample_images),
            _Graph("text", _PaddedTextTower(network.text), sample_texts, axes=("batch", "tokens")),
        ]
    for graph in graphs:
        path = output_directory / f"{graph.name}.onnx"
        _export_graph(graph, path)
        _verify_graph(graph, path)


def _sample_texts(
    tokenizer: Tokenizer, generator: torch.Generator, batch_size: int
) -> _GraphInputs:
    assert tokenizer.padding is not None
    lengths = (3 * torch.arange(1, batch_size + 1)).clamp(max=get_max_tokens(tokenizer))
    attention_mask = torch.arange(int(lengths.max())) < lengths[:, None]
    token_ids = torch.randint(tokenizer.get_vocab_size(), attention_mask.shape, generator=generator)
    return {
        "input_ids": token_ids.where(attention_mask, tokenizer.padding["pad_id"]),
        "attention_mask": attention_mask.long(),
    }


def _describe_labels(model: Model) -> dict[str, dict[str, Any]]:
    """Resolve what the calibration takes from the pack, for each label and its contrasts."""
    pack, calibration = model.pack, model.calibration
    names = [*pack.labels, *calibration.adaptation]
    names += [label for name in names for label in define_log_odds(model, name)[0]]
    descriptions = {}
    for name in dict.fromkeys(names):
        contrast, bias = define_log_odds(model, name)
        reference_labels, is_unseen = calibration.list_reference_labels(pack, name)
        descriptions[name] = {
            "prompts": build_label_prompts(pack, name),
            "contrast": contrast,
            "log_odds_bias": bias,
            "is_unseen": is_unseen,
            "reference_labels": reference_labels,
            "adapted_class": calibration.find_adapted_class(pack, name),
        }
    return descriptions


class _ClassifierGraph(nn.Module):
    """Maps pixels to a classifier's probabilities."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.tower, self.head = classifier.network.image, copy.deepcopy(classifier.head).cpu()
        self.kind = classifier.config.kind

    def forward(self, pixels: Tensor) -> Tensor:
        logits = self.head(self.tower, self.tower.compute_features(pixels))
        return convert_to_probabilities(logits, self.kind)


class _PaddedTextTower(nn.Module):
    """Runs a text tower in one padded pass, because grouping by length cannot be traced."""

    def __init__(self, tower: TextTower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.tower.encode_padded(input_ids, attention_mask.bool())


@torch.no_grad()
def _export_graph(graph: _Graph, path: Path) -> None:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    print_notice(f"Exporting {path.name}.")
    example_inputs = graph.sample_inputs(2)
    with _handle_exporter_diagnostics(path.name):
        program = torch.onnx.export(
            graph.module.eval(),
            tuple(example_inputs.values()),
            input_names=list(example_inputs),
            output_names=[graph.output_name],
            dynamic_shapes=[dict(enumerate(graph.axes)) for _ in example_inputs],
            verbose=False,
        )
    assert program is not None
    # Each node's metadata has a stack trace, which contains local paths.
    ClearMetadataAndDocStringPass()(program.model)
    program.save(path)


@torch.no_grad()
def _verify_graph(graph: _Graph, path: Path) -> None:
    """Compare the file at `path` with the module, at batch sizes other than the traced one."""
    from onnxruntime import InferenceSession

    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    differences = []
    for inputs in map(graph.sample_inputs, (1, 3)):
        (actual,) = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        expected = graph.module(*inputs.values()).numpy()
        differences.append(np.abs(actual - expected).max())
    max_difference = np.max(differences)
    subject = "classifier" if graph.name == "classifier" else f"{graph.name} tower"
    message = f"In ONNX Runtime the {subject} differs from PyTorch by {max_difference:.1e}"
    if not max_difference <= _TOLERANCE:  # Also true for NaN.
        raise InputError(f"{message} (tolerance {_TOLERANCE:.0e}), so nothing was written.")
    print_notice(f"{message} at most.")


@contextmanager
def _handle_exporter_diagnostics(file_name: str) -> Iterator[None]:
    """Suppress the exporter's internal warnings and convert its errors to `InputError`."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise InputError(f"PyTorch cannot export the encoder of {file_name}: {cause}") from None
    finally:
        logger.setLevel(previous_level)
