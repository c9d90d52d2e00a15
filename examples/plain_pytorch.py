"""Use the curriculum sampler and the asymmetric loss in a PyTorch loop, on synthetic data."""

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

import medkco

STEP_COUNT = 200
CLASS_COUNT = 6
TEMPERATURE = 0.07

torch.manual_seed(0)
labels = torch.randint(CLASS_COUNT, (600,))
images = torch.randn(CLASS_COUNT, 32)[labels] + torch.randn(600, 32)
stage_by_label = torch.tensor([1, 1, 2, 2, 3, 3])

image_tower, text_tower = torch.nn.Linear(32, 16), torch.nn.Embedding(CLASS_COUNT, 16)
optimizer = torch.optim.AdamW([*image_tower.parameters(), *text_tower.parameters()], lr=1e-2)


def compute_logits(images, text_ids):
    """Return the cosine similarities divided by the temperature, shape (images, texts)."""
    return F.normalize(image_tower(images)) @ F.normalize(text_tower(text_ids)).T / TEMPERATURE


plan = medkco.make_plan(stage_by_label[labels].tolist(), STEP_COUNT)
sampler = medkco.CurriculumSampler(plan, batch_size=32, seed=0)
loader = DataLoader(TensorDataset(images, labels), batch_sampler=sampler)

for step, (batch_images, batch_labels) in enumerate(loader):
    logits = compute_logits(batch_images, batch_labels)
    alpha = medkco.alpha_at(step, STEP_COUNT)
    loss = medkco.contrastive_loss(logits, logits.T, alpha, groups=batch_labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

predictions = compute_logits(images, torch.arange(CLASS_COUNT)).argmax(dim=1)
accuracy = (predictions == labels).float().mean()
print(f"training accuracy {accuracy:.2f}")
