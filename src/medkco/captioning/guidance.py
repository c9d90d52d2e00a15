"""Contrastive decoding against the distribution of a report without concepts."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache, LogitsProcessor

# The weight decays with each token: with a constant one, the report repeats its findings.
_INITIAL_WEIGHT, _WEIGHT_DECAY, _GUIDED_TOKEN_COUNT = 2, 0.9, 40
_MIN_RELATIVE_PROBABILITY = 0.1


class BeamCache(EncoderDecoderCache):
    """The decoder's keys and values in beam search.

    Args:
        follower: The cache of a second pass over the same beams, which is reordered with this one.
    """

    def __init__(self, follower: "BeamCache | None" = None) -> None:
        super().__init__(DynamicCache(), DynamicCache())
        self._follower = follower

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Reorder only self-attention: all beams of an image have the same cross-attention."""
        self.self_attention_cache.reorder_cache(beam_idx)
        if self._follower is not None:
            self._follower.reorder_cache(beam_idx)


class ConceptGuidance(LogitsProcessor):
    """Amplifies the effect of the concepts on each token, as classifier-free guidance does.

    An abnormality has many wordings and a normal statement has few, so the normal statement can be
    the most probable one even for a report with concepts.

    Args:
        decoder: The decoder.
        memory: Its cross-attention input without concepts, shape (reports, length, width).
        memory_mask: The attention mask of `memory`, or None.
        has_concepts: Bool of shape (reports,). The scores of the other reports are unchanged.
        beam_count: The number of consecutive beams of each report.

    Attributes:
        cache: The cache of the pass without concepts. The search must reorder it.
    """

    def __init__(
        self,
        decoder: nn.Module,
        memory: Tensor,
        memory_mask: Tensor | None,
        has_concepts: Tensor,
        beam_count: int,
    ) -> None:
        repeat_per_beam = partial(torch.repeat_interleave, repeats=beam_count, dim=0)
        self._decoder = decoder
        self._memory = repeat_per_beam(memory)
        self._memory_mask = None if memory_mask is None else repeat_per_beam(memory_mask)
        self._is_guided = repeat_per_beam(has_concepts)[:, None]
        self.cache = BeamCache()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:  # type: ignore[override]
        """Return the guided scores of the next token, with the shape of `scores`."""
        token_index = input_ids.shape[1] - 1
        if token_index >= _GUIDED_TOKEN_COUNT:
            return scores
        logits = self._decoder(
            input_ids[:, -1:],
            encoder_hidden_states=self._memory,
            encoder_attention_mask=self._memory_mask,
            past_key_values=self.cache,
            use_cache=True,
        ).logits[:, -1]
        weight = _INITIAL_WEIGHT * _WEIGHT_DECAY**token_index
        guided_scores = scores + weight * (scores - logits.float())
        # The ratio of two small probabilities is noise.
        min_scores = scores.amax(dim=1, keepdim=True) + math.log(_MIN_RELATIVE_PROBABILITY)
        guided_scores = guided_scores.masked_fill(scores < min_scores, -torch.inf)
        return guided_scores.log_softmax(dim=1).where(self._is_guided, scores)
