# Teach FLUX.1 dev one subject or style, from about 40 photos. It fits a 24 GB GPU.
# The model is gated, and its licence forbids commercial use: read and accept it at
# https://huggingface.co/black-forest-labs/FLUX.1-dev, then run `hf auth login`.
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-lora
task: text-to-image
model: black-forest-labs/FLUX.1-dev
output: runs                # or az://, gs:// or s3://

data:
  source: photos            # a folder; a photo's caption, if any, is the .txt file of the same name
  trigger: ohwx             # starts every caption, and captions the photos that have none
  resolution: 1024

train:
  method: lora
  lora:
    rank: 16
    alpha: 16
    quantize: fp8           # the frozen weights take 12 GB, not 24; on 40 GB or more, null is faster
  steps: 2000               # 50 passes over 40 photos
  batch_size: 1
  lr: 1e-4
  warmup_steps: 50

checkpoint:
  snapshot_every: 200       # compare the previews in samples/, then: spotfit export --step 1200

preview:
  prompts: ["ohwx, a photo on a beach", "ohwx, a pencil drawing"]
  steps: 20
  guidance: 3.5             # given to the model itself, so it takes no negative prompt

compute:
  gpu: any                  # a missing GPU is an error
