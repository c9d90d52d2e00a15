"""Train an open_clip model with the curriculum sampler, the asymmetric loss and a pack's stages.

Usage: python examples/with_open_clip.py medkco-demo/synthetic-data/manifest.csv
"""

import sys

import open_clip
import torch
from PIL import Image
from torch.utils.data import DataLoader

import medkco

STEP_COUNT = 150

pack = medkco.load_pack("cfp")
rows = medkco.read_manifest(sys.argv[1]).query("split == 'train'")
# Each row of this manifest has one label.
labels = [pack.find(label) for label in rows["labels"]]

# Any open_clip model works. This one is small and randomly initialized, so nothing is downloaded.
torch.manual_seed(0)
model = open_clip.CLIP(
    embed_dim=32,
    vision_cfg={"timm_model_name": "test_resnet", "image_size": 64},
    text_cfg={"context_length": 16, "width": 32, "heads": 2, "layers": 1},
)
preprocess = open_clip.image_transform(64, is_train=False)
images = [preprocess(Image.fromarray(medkco.read_image(path))) for path in rows["image"]]
prompts = [f"a fundus photograph of {label}" for label in labels]
token_ids = open_clip.tokenize(prompts, context_length=16)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

plan = medkco.make_plan([pack.labels[label].stage for label in labels], STEP_COUNT)
sampler = medkco.CurriculumSampler(plan, batch_size=16)
loader = DataLoader(list(zip(images, token_ids, labels, strict=True)), batch_sampler=sampler)

for step, (batch_images, batch_token_ids, batch_labels) in enumerate(loader):
    image_to_text, text_to_image = model.get_logits(batch_images, batch_token_ids)
    alpha = medkco.alpha_at(step, STEP_COUNT)
    loss = medkco.contrastive_loss(image_to_text, text_to_image, alpha, groups=batch_labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

nearest_text_indices = model.eval().get_logits(torch.stack(images), token_ids)[0].argmax(dim=1)
is_correct = [
    labels[index] == label for index, label in zip(nearest_text_indices, labels, strict=True)
]
print(f"training accuracy {sum(is_correct) / len(is_correct):.2f}")
