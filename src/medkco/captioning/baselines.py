"""Baselines without a decoder: two constant reports, and the nearest image's report."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from medkco.captioning.text_metrics import select_best_constant, tokenize_words
from medkco.models.weights import read_tensors, write_tensors
from medkco.runs.directory import RunDirectory

_EMBEDDINGS_KEY, _ROW_INDICES_KEY = "vectors", "row_indices"
_MAX_CONSTANT_CANDIDATE_COUNT = 5000
_SIMILARITY_CHUNK_SIZE = 2**24


@dataclass(frozen=True, eq=False)
class Baselines:
    """The training data that the baselines select from.

    Attributes:
        captions: The caption of each training image or study. They are patient data, so they are
            stored in the run directory and not in the captioner directory.
        embeddings: The unit embedding of each, of shape (captions, dimension).
    """

    captions: list[str]
    embeddings: Tensor

    @classmethod
    def from_run(cls, run: RunDirectory) -> Self | None:
        """Return the training data of `run`, or None if it is not a finished captioner run."""
        if not run.training_embeddings_path.is_file():
            return None
        tensors = read_tensors(run.training_embeddings_path)
        captions = run.read_training_rows()["caption"]
        if _ROW_INDICES_KEY in tensors:  # Before run format 5, every row has an embedding.
            captions = captions.take(tensors[_ROW_INDICES_KEY].numpy())
        return cls(captions.tolist(), tensors[_EMBEDDINGS_KEY])

    def find_best_constant_caption(self) -> str:
        """Return the caption with the highest BLEU-4 against all others, in a fixed sample."""
        indices = np.random.default_rng(0).permutation(len(self.captions))
        captions = [
            self.captions[index] for index in sorted(indices[:_MAX_CONSTANT_CANDIDATE_COUNT])
        ]
        return captions[select_best_constant(list(map(tokenize_words, captions)))]

    def find_most_common_caption(self) -> str:
        """Return the most frequent caption, ignoring case and punctuation. The first wins a tie."""
        keys = [" ".join(tokenize_words(caption)) for caption in self.captions]
        [(most_common_key, _)] = Counter(keys).most_common(1)
        return self.captions[keys.index(most_common_key)]

    def find_nearest_captions(self, queries: Tensor) -> list[str]:
        """Return the nearest image's caption for `queries` of shape (images, dimension)."""
        chunks = queries.split(max(1, _SIMILARITY_CHUNK_SIZE // len(self.embeddings)))
        nearest_indices = torch.cat([(chunk @ self.embeddings.T).argmax(dim=1) for chunk in chunks])
        return [self.captions[index] for index in nearest_indices.tolist()]


def write_training_embeddings(
    run: RunDirectory, embeddings: Tensor, row_indices: NDArray[np.intp]
) -> None:
    """Store `embeddings` in `run`, with the training row that has the caption of each."""
    tensors = {_EMBEDDINGS_KEY: embeddings, _ROW_INDICES_KEY: torch.from_numpy(row_indices)}
    write_tensors(run.training_embeddings_path, tensors, private=True)
