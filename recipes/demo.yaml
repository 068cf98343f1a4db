# The demo: a tiny Stable Diffusion 3 learns to draw coloured shapes, on a CPU, with nothing to download.
name: demo
task: text-to-image
model: tiny
output: runs

data:
  source: demo://shapes     # generated and packed on first use
  resolution: 64
  caption_dropout: 0.1      # teaches the empty prompt, which guidance needs

train:
  method: full
  steps: 300
  batch_size: 16
  lr: 3e-3
  schedule: cosine

preview:
  prompts: [a red circle, a green square, a blue circle]
  guidance: 2
