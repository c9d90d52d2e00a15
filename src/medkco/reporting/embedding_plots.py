"""t-SNE projections of the same images' embeddings after each stage."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.manifold import TSNE

from medkco.progress import track_progress
from medkco.reporting.palette import FALLBACK_COLOR, PALETTE
from medkco.runs.history import RunHistory
from medkco.runs.stages import StageSpan

_MIN_IMAGE_COUNT = 5
_MAX_IMAGE_COUNT = 500
_MAX_TOPIC_COUNT = 6
_CAPTIONS_PER_TOPIC = 10
_WORDS_PER_TOPIC = 3


@dataclass(frozen=True, eq=False)
class PointGroup:
    """The points of one color.

    Attributes:
        name: The legend entry.
        color: A CSS color.
        point_indices: Indices into the coordinates of each stage.
    """

    name: str
    color: str
    point_indices: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class EmbeddingProjections:
    """One scatter plot per completed stage.

    Attributes:
        image_count: The number of points in each plot.
        is_validation: Whether the images are validation images, or else training images.
        is_labeled: Whether the groups are label sets, or else caption topics.
        groups: The groups, largest first.
        coordinates_by_stage: Coordinates in [0, 1], of shape (images, 2).
    """

    image_count: int
    is_validation: bool
    is_labeled: bool
    groups: list[PointGroup]
    coordinates_by_stage: dict[StageSpan, NDArray[np.floating]]


def project_embeddings(
    history: RunHistory, *, use_caption_words: bool
) -> EmbeddingProjections | None:
    """Project the embeddings that the run stored after each stage, for at most 500 images.

    Args:
        history: The history of the run.
        use_caption_words: Name caption topics by their words instead of numbering them.

    Returns:
        The projections, or None if no stage is complete or there are fewer than 5 images.
    """
    embeddings_by_stage = {
        stage: embeddings
        for stage in history.stages
        if (embeddings := history.directory.read_embeddings(stage.end_step)) is not None
    }
    rows = history.directory.read_embedded_rows()
    if not embeddings_by_stage or rows is None or len(rows) < _MIN_IMAGE_COUNT:
        return None
    rows = rows.sample(min(len(rows), _MAX_IMAGE_COUNT), random_state=0)
    is_labeled = bool((rows["labels"] != "").any())
    if is_labeled:
        group_names = rows["labels"].map(_format_label_set)
    else:
        group_names = assign_topics(rows["caption"], use_caption_words=use_caption_words)
    stages = track_progress(embeddings_by_stage.items(), "Projecting embeddings")
    return EmbeddingProjections(
        image_count=len(rows),
        is_validation=bool((rows["split"] == "val").all()),
        is_labeled=is_labeled,
        groups=_group_points(group_names),
        coordinates_by_stage={
            stage: _compute_tsne(embeddings[rows.index]) for stage, embeddings in stages
        },
    )


def assign_topics(captions: pd.Series, *, use_caption_words: bool) -> pd.Series:
    """Cluster captions by k-means on TF-IDF features, which are independent of the model.

    Args:
        captions: The captions.
        use_caption_words: Name each topic by its three highest-weighted words, which may be
            personal names, instead of "topic N".

    Returns:
        The topic name of each caption. "" for an empty caption, and for all captions if no word
        occurs in two of them.
    """
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2, sublinear_tf=True)
    try:
        features = vectorizer.fit_transform(captions)
    except ValueError:  # The vocabulary is empty.
        return pd.Series("", captions.index)
    unique_word_set_count = len({tuple(word_indices) for word_indices in features.tolil().rows})
    topic_count = np.clip(
        len(captions) // _CAPTIONS_PER_TOPIC, 1, min(_MAX_TOPIC_COUNT, unique_word_set_count)
    )
    kmeans = KMeans(topic_count, n_init=5, random_state=0).fit(features)
    if use_caption_words:
        top_word_indices = np.argsort(-kmeans.cluster_centers_, axis=1)[:, :_WORDS_PER_TOPIC]
        top_words = vectorizer.get_feature_names_out()[top_word_indices]
        topic_names = [", ".join(words) for words in top_words]
    else:
        topic_names = [f"topic {topic_index + 1}" for topic_index in range(topic_count)]
    return pd.Series(np.array(topic_names)[kmeans.labels_], captions.index).mask(captions == "", "")


def _format_label_set(labels: str) -> str:
    return " + ".join(sorted(labels.split(";")))


def _group_points(group_names: pd.Series) -> list[PointGroup]:
    """Assign one palette color to each of the largest groups, and merge the remaining points."""
    largest_group_names = group_names[group_names != ""].value_counts().index[: len(PALETTE)]
    groups = [
        PointGroup(name, color, np.flatnonzero(group_names == name))
        for name, color in zip(largest_group_names, PALETTE, strict=False)
    ]
    remaining_indices = np.flatnonzero(~group_names.isin(largest_group_names))
    if len(remaining_indices):
        groups.append(PointGroup("other or none", FALLBACK_COLOR, remaining_indices))
    return groups


def _compute_tsne(embeddings: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return coordinates centered in the unit square, with the aspect ratio preserved."""
    if (embeddings == embeddings[0]).all():
        return np.full((len(embeddings), 2), 0.5)
    tsne = TSNE(perplexity=min(30, (len(embeddings) - 1) / 3), max_iter=500, random_state=0)
    coordinates = tsne.fit_transform(embeddings.astype(np.float32))
    center = (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2
    return 0.5 + (coordinates - center) / np.ptp(coordinates, axis=0).max()
