name: sd3
model: tiny
data: {source: shards, resolution: 32}
sd3: {t5_length: 8}
train: {method: lora, lora: {rank: 1}, steps: 6, batch_size: 2, lr: 1e-3, warmup_steps: 2, log_samples: true}
preview: {steps: 1, prompts: [a red circle]}
checkpoint: {snapshot_every: 2}
