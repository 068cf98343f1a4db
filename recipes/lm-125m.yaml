# Fine-tune all of a 135M-parameter chat model on one old card: a V100 or a T4, in fp16.
# Paths are relative to this file. docs/text.md describes the data, and docs/recipe.md every key.
name: my-small-model
task: causal-lm
model: HuggingFaceTB/SmolLM2-135M-Instruct
output: runs                # or az://, gs:// or s3://

data:
  source: chats.jsonl       # chat messages, ShareGPT, Alpaca, prompt and completion, or plain text
  holdout: 0.05             # scored at each snapshot, and never trained on
  max_length: 2048

train:
  method: full
  epochs: 2
  batch_size: 32
  lr: 1e-4
  schedule: cosine

compute:
  gpu: any                  # a V100 needs the cu126 flavour, which `image.flavour: auto` chooses beside one
