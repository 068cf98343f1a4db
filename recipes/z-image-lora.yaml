# Teach Z-Image one subject or style, from about 40 photos. It fits a 24 GB GPU.
# The model's licence is Apache 2.0, and it needs no login.
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-lora
task: text-to-image
# Z-Image-Turbo is distilled, and training it gives grain. Z-Image needs a GPU with bf16, so no T4 or V100.
model: Tongyi-MAI/Z-Image
output: runs                # or az://, gs:// or s3://

data:
  source: photos            # a folder; a photo's caption, if any, is the .txt file of the same name
  trigger: ohwx             # starts every caption, and captions the photos that have none
  resolution: 1024

train:
  method: lora
  lora: {rank: 16, alpha: 16}
  steps: 2000               # 50 passes over 40 photos
  batch_size: 1
  lr: 1e-4
  warmup_steps: 50

checkpoint:
  snapshot_every: 200       # compare the previews in samples/, then: spotfit export --step 1200

preview:
  prompts: ["ohwx, a photo on a beach", "ohwx, a pencil drawing"]
  steps: 28
  guidance: 4               # Z-Image counts from 0, which is none

compute:
  gpu: any                  # a missing GPU is an error
