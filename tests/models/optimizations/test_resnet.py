import copy

import numpy as np
import pytest
import timm
import torch

import medkco
from medkco.models.optimizations.resnet import fuse_batch_norms, reorder_stem_pooling
from medkco.models.optimizations.winograd import enable_winograd_convolutions


def build_encoder(architecture):
    """Randomize the batch norms, so that their weights and means have both signs."""
    torch.manual_seed(0)
    encoder = timm.create_model(architecture, num_classes=0).double()
    for module in encoder.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean):
                torch.nn.init.normal_(tensor, std=0.5)
            torch.nn.init.uniform_(module.running_var, 0.5, 2)
    return encoder


def count_saved_bytes(encoder, images):
    """Return the size of the tensors that autograd saves for the backward pass."""
    byte_count_by_address = {}

    def record_tensor(tensor):
        byte_count_by_address[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        encoder(images)
    return sum(byte_count_by_address.values())


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_reordered_stem_preserves_features_and_gradients_with_less_memory(memory_format):
    original_encoder = build_encoder("resnet10t").to(memory_format=memory_format)
    reordered_encoder = copy.deepcopy(original_encoder)
    for _ in range(2):  # The function is idempotent.
        reorder_stem_pooling(reordered_encoder)
    images = torch.rand(3, 3, 38, 50).double().contiguous(memory_format=memory_format)
    images[..., :20] = 0  # Padding produces ties in max pooling.

    def compute_features_and_gradients(encoder):
        features = encoder(images)
        return features, *torch.autograd.grad(features.square().sum(), list(encoder.parameters()))

    torch.testing.assert_close(
        compute_features_and_gradients(reordered_encoder),
        compute_features_and_gradients(original_encoder),
    )
    byte_count_difference = count_saved_bytes(original_encoder, images) - count_saved_bytes(
        reordered_encoder, images
    )
    assert byte_count_difference == 3 * 64 * 19 * 25 * 8


@pytest.mark.parametrize(
    "architecture",
    ["resnet18", "resnet26d", "seresnext26t_32x4d", "resnetblur18", "test_efficientnet"],
)
def test_fusion_preserves_features_and_the_original_encoder(architecture):
    encoder, images = build_encoder(architecture).eval(), torch.rand(2, 3, 32, 32).double()
    expected = encoder(images)
    torch.testing.assert_close(fuse_batch_norms(encoder)(images), expected)
    assert torch.equal(encoder(images), expected)


def test_fuses_all_batch_norms_only_in_evaluation_mode():
    encoder = build_encoder("resnet18")
    enable_winograd_convolutions(encoder)
    assert fuse_batch_norms(encoder) is encoder
    assert "BatchNorm" not in repr(fuse_batch_norms(encoder.eval()))


def test_image_embedding_is_independent_of_image_count(each_tiny_run, synthetic_manifest):
    model, paths = medkco.load(each_tiny_run), medkco.read_manifest(synthetic_manifest)["image"]
    np.testing.assert_allclose(
        model.embed_images(paths)[:2], model.embed_images(paths[:2]), atol=1e-5
    )
