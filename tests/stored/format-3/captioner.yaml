steps: 6
decoder: {layers: 1, width: 8, heads: 2, feed_forward: 8, max_tokens: 24}
optimizer: {batch_size: 4, learning_rate: 0.01}
runtime: {device: cpu, precision: fp32}
