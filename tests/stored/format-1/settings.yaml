preset: small
steps: 10
model: {image_encoder: resnet, text_encoder: bert, pretrained: false, image_size: 64, embedding_size: 8}
optimizer: {batch_size: 8, learning_rate: 0.003}
runtime: {device: cpu, precision: fp32}
