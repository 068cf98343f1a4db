# Fine-tune all of a 7B model on one node of 8 × A100-40, which has NVLink. Over PCIe it would crawl.
# Paths are relative to this file. docs/text.md describes the data, and docs/recipe.md every key.
name: my-7b
task: causal-lm
model: Qwen/Qwen2.5-7B-Instruct
output: runs                # or az://, gs:// or s3://

data:
  source: chats.jsonl       # chat messages, ShareGPT, Alpaca, prompt and completion, or plain text
  holdout: 0.01
  max_length: 4096

train:
  method: full              # 7.6B parameters at 16 bytes are 122 GB, or 15 GB on each GPU
  sharding: full
  activation_checkpointing: true
  micro_batch: 4
  epochs: 1
  batch_size: 128
  lr: 1e-5
  warmup_steps: 50
  schedule: cosine

compute:
  gpu: A100-40
  processes: 8
