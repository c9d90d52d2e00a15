"""Pretrain, evaluate and use medical image-text models."""

import lazy_loader

# __init__.pyi declares the public names. Each is imported on first access, so that the sampler and
# `--help` do not import PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
