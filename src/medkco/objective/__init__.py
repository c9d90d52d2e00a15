"""Similarity functions and training losses. Depends only on PyTorch.

`loss` is the paper's self-paced asymmetric loss, and `alpha` is the schedule of its weight.
`self_paced` contains the CL-log and CL-logit baselines that the paper compares it with.
"""
