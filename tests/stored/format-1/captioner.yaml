steps: 3
decoder: {layers: 1, width: 8, heads: 2, feed_forward: 8, max_tokens: 8}
optimizer: {batch_size: 4}
runtime: {device: cpu, precision: fp32}
