name: text
task: causal-lm
model: tiny
data: {source: rows.jsonl}
train: {method: lora, lora: {rank: 1}, steps: 6, batch_size: 4, lr: 1e-3, warmup_steps: 2, log_samples: true}
preview: {steps: 0}
checkpoint: {snapshot_every: 0}
