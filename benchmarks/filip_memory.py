"""Measure the peak memory of a forward and backward pass of the FILIP similarity and loss.

python benchmarks/filip_memory.py
"""

import resource
import time

import torch
import torch.nn.functional as F

from medkco import contrastive_loss
from medkco.objective.similarity import compute_filip_similarity

BATCH_SIZE = 256
SEQUENCE_LENGTH = 256
EMBEDDING_DIM = 256
TEMPERATURE = 0.07


def get_peak_memory_gib():
    """Return the peak resident memory of this process in GiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    """Print the increase in peak memory and the elapsed time."""
    initial_memory_gib, start_time = get_peak_memory_gib(), time.perf_counter()
    patch_features, token_features = (
        F.normalize(torch.randn(BATCH_SIZE, SEQUENCE_LENGTH, EMBEDDING_DIM), dim=2)
        for _ in range(2)
    )
    # Zero features mark padding tokens.
    token_features[::2, SEQUENCE_LENGTH // 2 :] = 0
    image_to_text, text_to_image = compute_filip_similarity(
        patch_features.requires_grad_(), token_features.requires_grad_()
    )
    contrastive_loss(image_to_text / TEMPERATURE, text_to_image / TEMPERATURE, alpha=0.5).backward()
    added_memory_gib = get_peak_memory_gib() - initial_memory_gib
    elapsed_seconds = time.perf_counter() - start_time
    print(
        f"{added_memory_gib:.2f} GiB added, including the inputs and their gradients, "
        f"in {elapsed_seconds:.0f} s"
    )


if __name__ == "__main__":
    main()
