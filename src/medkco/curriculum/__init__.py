"""Curricula, which set the order of the training data. Depends only on NumPy.

`sensitivity` is the paper's label-level curriculum and `representativeness` its description-level
curriculum. Each assigns stages to samples. `plan` allocates steps to the stages, `epochs`
divides those into epochs, and `sampler` builds the batches.
"""
