"""`medkco adapt`: a copy of a model whose decisions are adapted to a new site."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from medkco.data.images.inputs import get_image_refs
from medkco.data.samples.image_sources import ImageSources
from medkco.errors import check_is_list
from medkco.evaluation.classes import print_unknown_labels
from medkco.files import StrPath, check_output_path
from medkco.knowledge.pack import Pack
from medkco.models.adaptation import adapt_model
from medkco.models.model import Model
from medkco.models.storage import save_model
from medkco.workflows.inputs import ensure_model, read_image_sources, select_readable_rows


@dataclass(frozen=True)
class AdaptationResult:
    """An adapted model.

    Attributes:
        model: The model directory.
        images: The number of images that it was adapted to.
    """

    model: str
    images: int


def adapt(
    model: Model | StrPath,
    sources: ImageSources,
    labels: Iterable[str],
    *,
    out: StrPath,
    modality: StrPath | Pack | None = None,
    split: str = "all",
    drop_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> AdaptationResult:
    """Adapt a model's decisions to the images of a new site. No label of an image is used.

    Args:
        model: A run directory, a model directory, a Hugging Face id, or a loaded model, which is
            not modified.
        sources: 50 or more images: files, directories, manifests, DataFrames or in-memory images.
        labels: The mutually exclusive classes that the images can have.
        out: The model directory to write, which must be new or empty.
        modality: The knowledge pack of a model that has none, such as a published one.
        split: The split to select from manifests: "train", "val", "test" or "all".
        drop_unreadable: Exclude unreadable images instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        The path of the adapted model, and the number of images.

    Raises:
        InputError: If `out` is in use, or a label, a source, an image or the model is invalid.
    """
    output_directory = Path(out).expanduser()
    check_output_path(output_directory)
    check_is_list(labels, "labels")
    labels = list(map(str, labels))
    rows = read_image_sources(
        sources, split, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    rows = select_readable_rows(rows, drop_unreadable)
    images = list(dict.fromkeys(get_image_refs(rows)))
    loaded_model = ensure_model(model, device, modality).with_feature_caches()
    adapted_model = adapt_model(loaded_model, images, labels)
    print_unknown_labels(adapted_model.pack, labels)
    save_model(adapted_model, output_directory, keep_identities=True)
    return AdaptationResult(str(output_directory), len(images))
