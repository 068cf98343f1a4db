# Fine-tune all of Stable Diffusion 3's transformer on WebDataset shards, such as `spotfit pack` writes.
# The model is gated, and its licence limits use: read and accept it at
# https://huggingface.co/stabilityai/stable-diffusion-3-medium-diffusers, then run `hf auth login`.
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-model
task: text-to-image
model: stabilityai/stable-diffusion-3-medium-diffusers
output: runs                # or az://, gs:// or s3://

data:
  source: shards            # a folder, a glob, braces such as shards/{000..099}.tar, or an address
  resolution: 1024
  caption_dropout: 0.1      # keeps the empty prompt working, which guidance needs
  # metadata: posts.csv.gz  # captions from a table, in place of .txt members
  # key: id
  # caption: "{title}, {tags}"
  # filter: score >= 10

train:
  method: full              # 2B parameters at 16 bytes are 32 GB, before activations
  optimizer: adamw          # adamw8bit saves 12 GB, adafactor 16 GB
  epochs: 2
  batch_size: 32            # the same on any number of GPUs
  lr: 1e-5
  warmup_steps: 200

compute:
  gpu: any                  # a missing GPU is an error
