# Teach FLUX.2 klein one subject or style, from about 40 photos. It fits a 24 GB GPU.
# The model's licence is Apache 2.0, and it needs no login.
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-lora
task: text-to-image
# Train on a model with `base` in its name: the others are distilled. The 9B is gated, and not for commercial use.
model: black-forest-labs/FLUX.2-klein-base-4B
output: runs                # or az://, gs:// or s3://

data:
  source: photos            # a folder; a photo's caption, if any, is the .txt file of the same name
  trigger: ohwx             # starts every caption, and captions the photos that have none
  resolution: 1024

train:
  method: lora
  lora: {rank: 16, alpha: 16}
  steps: 1000               # 50 passes over 40 photos
  batch_size: 2
  lr: 1e-4
  warmup_steps: 50

checkpoint:
  snapshot_every: 100       # compare the previews in samples/, then: spotfit export --step 600

preview:
  prompts: ["ohwx, a photo on a beach", "ohwx, a pencil drawing"]
  steps: 28
  guidance: 4

compute:
  gpu: any                  # a missing GPU is an error
