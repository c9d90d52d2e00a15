preset: cpu
steps: 12
model: {image_encoder: vit, text_encoder: bert, image_size: 64, embedding_size: 16}
optimizer: {batch_size: 8, learning_rate: 0.005}
runtime: {device: cpu, precision: fp32}
