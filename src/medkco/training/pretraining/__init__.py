"""The contrastive pretraining task, with its plan, ranking and validation."""
