# Teach Stable Diffusion XL one subject or style, from about 40 photos. It fits a 24 GB GPU.
# The model needs no login. Its licence, CreativeML Open RAIL++-M, limits use: read it at
# https://huggingface.co/stabilityai/stable-diffusion-xl-base-1.0
# No real weights of this family have been trained with Spotfit yet, so try a short run first.
# Paths are relative to this file. docs/recipe.md lists every key.
name: my-lora
task: text-to-image
# Or any SDXL checkpoint in one .safetensors file.
model: stabilityai/stable-diffusion-xl-base-1.0
output: runs                # or az://, gs:// or s3://

data:
  source: photos            # a folder; a photo's caption, if any, is the .txt file of the same name
  trigger: ohwx             # starts every caption, and captions the photos that have none
  resolution: 1024

train:
  method: lora
  lora: {rank: 16, alpha: 16}
  steps: 1500               # 75 passes over 40 photos
  batch_size: 2
  lr: 1e-4
  warmup_steps: 50

checkpoint:
  snapshot_every: 150       # compare the previews in samples/, then: spotfit export --step 900

preview:
  prompts: ["ohwx, a photo on a beach", "ohwx, a pencil drawing"]
  steps: 25
  guidance: 7

compute:
  gpu: any                  # a missing GPU is an error
