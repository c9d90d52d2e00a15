"""Measure what a higher resolution, an augmented view and fine-tuning add to frozen features.

python benchmarks/image_features.py MANIFEST [--rows N]

Each variant is scored by the macro AUC of a linear classifier, cross-validated by patient on
training and validation rows. Test rows are not used.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import nn
from torchvision.transforms import v2

import medkco

ENCODER = "vit_small_patch14_dinov2.lvd142m"
POOLED_DEPTHS = (6, 9, 12)
FROZEN_BLOCK_COUNT = 10
MIN_POSITIVE_COUNT = 30
BATCH_SIZE = 16
AUGMENTATION = v2.Compose(
    [v2.RandomHorizontalFlip(), v2.RandomAffine(10, scale=(0.9, 1.1)), v2.ColorJitter(0.2, 0.2)]
)


def sample_rows(manifest, row_count):
    """Return image paths, binary targets and patients, with rare labels oversampled."""
    rows = medkco.read_manifest(manifest).query("split != 'test'")
    targets = rows["labels"].str.get_dummies(";")
    targets = targets.loc[:, targets.sum() >= 2 * MIN_POSITIVE_COUNT]
    weights = (targets / targets.sum()).max(axis=1).to_numpy()
    row_indices = np.random.default_rng(0).choice(
        len(rows), row_count, replace=False, p=weights / weights.sum()
    )
    rows, targets = rows.iloc[row_indices], targets.iloc[row_indices]
    targets = targets.loc[:, targets.sum() >= MIN_POSITIVE_COUNT]
    return rows["image"].tolist(), targets.to_numpy(np.float32), rows["patient"].to_numpy()


def pool_tokens(tokens):
    """Return the class token and the mean, maximum and minimum of the patches, concatenated."""
    tokens = F.layer_norm(tokens, tokens.shape[2:])
    patches = tokens[:, 1:]
    return torch.cat([tokens[:, 0], patches.mean(1), patches.amax(1), patches.amin(1)], dim=1)


@torch.no_grad()
def compute_features(encoder, image_paths, image_size, augmentation=None):
    """Return the pooled features, and the tokens after `FROZEN_BLOCK_COUNT` blocks."""
    preprocess = v2.Compose(
        [
            v2.Resize((image_size, image_size), v2.InterpolationMode.BICUBIC),
            augmentation or v2.Identity(),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(encoder.pretrained_cfg["mean"], encoder.pretrained_cfg["std"]),
        ]
    )
    features, frozen_tokens = [], []
    for path in image_paths:
        tokens = encoder._pos_embed(
            encoder.patch_embed(preprocess(Image.open(path).convert("RGB"))[None])
        )
        statistics = []
        for depth, block in enumerate(encoder.blocks, 1):
            tokens = block(tokens)
            if depth in POOLED_DEPTHS:
                statistics.append(pool_tokens(tokens))
            if depth == FROZEN_BLOCK_COUNT:
                frozen_tokens.append(tokens)
        features.append(torch.cat(statistics, dim=1))
    return torch.cat(features), torch.cat(frozen_tokens)


def fit_ridge(features, targets):
    """Return a ridge regression from `features` to `targets`, as a module."""
    mean, std = features.mean(0), features.std(0) + 1e-6
    ridge = RidgeCV(np.logspace(3, 5, 5)).fit((features - mean) / std, targets)
    linear = nn.Linear(features.shape[1], targets.shape[1]).requires_grad_(False)
    linear.weight[:] = torch.tensor(ridge.coef_) / std
    linear.bias[:] = torch.tensor(ridge.intercept_) - linear.weight @ mean
    return linear


def fine_tune_blocks(encoder, features, tokens, targets, training_indices):
    """Train the last blocks for 3 epochs under a ridge head, and return the new features."""
    blocks = copy.deepcopy(encoder.blocks[FROZEN_BLOCK_COUNT:])
    head = fit_ridge(features[training_indices], targets[training_indices])

    def compute_batch_features(row_indices):
        last_statistics = pool_tokens(blocks(tokens[row_indices]))
        return torch.cat([features[row_indices, : -last_statistics.shape[1]], last_statistics], 1)

    generator = np.random.default_rng(0)
    order = np.concatenate([generator.permutation(training_indices) for _ in range(3)])
    batches = torch.tensor(order).split(BATCH_SIZE)
    optimizer = torch.optim.AdamW(blocks.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-5, total_steps=len(batches))
    for row_indices in batches:
        scores = head(compute_batch_features(row_indices))
        F.mse_loss(scores, torch.tensor(targets)[row_indices]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():
        all_batches = torch.arange(len(features)).split(BATCH_SIZE)
        return torch.cat([compute_batch_features(row_indices) for row_indices in all_batches])


def print_score(name, fold_features, targets, folds):
    """Print the macro AUC of ridge regression, with one tensor of `fold_features` per fold."""
    fold_scores = [
        roc_auc_score(
            targets[held_out], fit_ridge(features[training], targets[training])(features[held_out])
        )
        for features, (training, held_out) in zip(fold_features, folds, strict=True)
    ]
    print(f"| {name} | {100 * np.mean(fold_scores):.1f} |", flush=True)


def main():
    """Print a Markdown table with one row per variant."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--rows", dest="row_count", type=int, default=800, help="images to use")
    options = parser.parse_args()
    torch.manual_seed(0)
    image_paths, targets, patients = sample_rows(options.manifest, options.row_count)
    folds = list(GroupKFold(2).split(targets, groups=patients))
    print(f"| {targets.shape[1]} labels | Macro AUC |\n|---|---|", flush=True)

    encoder = timm.create_model(ENCODER, pretrained=True, img_size=224).eval()
    features, tokens = compute_features(encoder, image_paths, 224)
    print_score("Frozen, 224 px", [features] * 2, targets, folds)
    tuned = [fine_tune_blocks(encoder, features, tokens, targets, rows) for rows, _ in folds]
    print_score("Last two blocks fine-tuned", tuned, targets, folds)
    augmented, _ = compute_features(encoder, image_paths, 224, AUGMENTATION)
    print_score("Mean with an augmented view", [(features + augmented) / 2] * 2, targets, folds)
    encoder = timm.create_model(ENCODER, pretrained=True, img_size=336).eval()
    features, _ = compute_features(encoder, image_paths, 336)
    print_score("Frozen, 336 px", [features] * 2, targets, folds)


if __name__ == "__main__":
    main()
