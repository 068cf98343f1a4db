# Teach Stable Diffusion 3 one subject or style, from about 40 photos.
# The model is gated, and its licence limits use: read and accept it at
# https://huggingface.co/stabilityai/stable-diffusion-3-medium-diffusers, then run `hf auth login`.
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-lora
task: text-to-image
model: stabilityai/stable-diffusion-3-medium-diffusers
output: runs                # or az://, gs:// or s3://

data:
  source: photos            # a folder; a photo's caption, if any, is the .txt file of the same name
  trigger: ohwx             # starts every caption, and captions the photos that have none
  resolution: 1024

train:
  method: lora
  lora: {rank: 16, alpha: 16}
  steps: 1000               # 100 passes over 40 photos
  batch_size: 4
  lr: 1e-4
  warmup_steps: 50

checkpoint:
  snapshot_every: 100       # compare the previews in samples/, then: spotfit export --step 600

preview:
  prompts: ["ohwx, a photo on a beach", "ohwx, a pencil drawing"]

sd3:
  t5: true                  # false saves 9.5 GB of download and of disk

compute:
  gpu: any                  # a missing GPU is an error
