# DPO with a LoRA on a 7B chat model, on one 24 GB card such as an L4, an A10G or an RTX 4090.
# Paths are relative to this file. docs/preferences.md describes the data, and docs/recipe.md every key.
name: my-7b-dpo
task: preference
model: Qwen/Qwen2.5-7B-Instruct     # or the folder of your own supervised run
output: runs                # or az://, gs:// or s3://

data:
  source: pairs.jsonl       # prompt, chosen and rejected, as texts or as messages
  holdout: 0.02
  max_length: 1024          # of the prompt with one reply

preference:
  loss: dpo                 # simpo needs no reference, and a beta of about 2
  beta: 0.1

train:
  method: lora
  lora:
    rank: 16
    alpha: 32
  epochs: 1
  batch_size: 32            # pairs
  activation_checkpointing: true    # the frozen weights leave 8 GB for the rest
  lr: 1e-5
  warmup_steps: 0.1
  schedule: cosine

compute:
  gpu: any                  # a missing GPU is an error
