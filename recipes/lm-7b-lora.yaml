# A LoRA on a 7B chat model, on one 24 GB card such as an L4, an A10G or an RTX 4090.
# Paths are relative to this file. docs/text.md describes the data, and docs/recipe.md every key.
name: my-7b-lora
task: causal-lm
model: Qwen/Qwen2.5-7B-Instruct
output: runs                # or az://, gs:// or s3://

data:
  source: chats.jsonl       # chat messages, ShareGPT, Alpaca, prompt and completion, or plain text
  holdout: 0.02
  max_length: 2048

train:
  method: lora
  lora:
    rank: 16
    alpha: 32
    quantize: null          # nf4 keeps the frozen weights in 4 bits, for a 16 GB card
    merge: false            # true gives whole 16-bit weights in place of the adapter
  epochs: 1
  batch_size: 16
  activation_checkpointing: true    # the frozen weights leave 8 GB for the rest
  lr: 2e-4
  schedule: cosine

compute:
  gpu: any                  # a missing GPU is an error
