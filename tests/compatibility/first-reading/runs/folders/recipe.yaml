format: 1
name: folders
task: sd3
model: tiny
output: /project/runs
data:
  source:
  - path: /project/photos
    repeats: 1
    caption: null
    weight: 1.0
  - path: /project/cats
    repeats: 1
    caption: null
    weight: 1.0
  - path: /project/more/**
    repeats: 1
    caption: null
    weight: 1.0
  validation: []
  validation_samples: auto
  holdout: 0.0
  metadata: null
  key: id
  caption: null
  trigger: ohwx
  caption_dropout: 0.0
  tags:
    columns:
    - tags
    separator: auto
    underscores_as_spaces: true
    shuffle: false
    dropout: 0.0
    keep_first: 0
  filter: null
  blocklist: []
  min_size: 0
  max_skipped: 0.25
  resolution: 32
  buckets: true
  crop: center
  workers: auto
  cache: auto
  disk_gb: auto
  window: auto
  max_length: 2048
  text: null
  prompt: null
  completion: null
  chat_template: null
  label: null
  labels: []
  multi_label: auto
train:
  method: lora
  lora:
    rank: 1
    alpha: 16.0
    dropout: 0.0
    targets: auto
    quantize: null
    merge: false
  epochs: 1
  steps: 3
  batch_size: 2
  micro_batch: auto
  activation_checkpointing: auto
  sharding: auto
  optimizer: adamw
  lr: 0.001
  schedule: constant
  warmup_steps: 10
  weight_decay: 0.01
  max_grad_norm: 1.0
  seed: 0
  precision: auto
  deterministic: null
  compile: false
  trial_minutes: null
  log_samples: true
sd3:
  t5: true
  t5_length: 8
  base: null
script:
  file: custom_train.py
  args: []
  requirements: []
  files: []
preview:
  prompts: []
  steps: 0
  guidance: 5.0
  tokens: 64
checkpoint:
  every_steps: null
  keep: 2
  snapshot_every: auto
log:
  tensorboard: false
  wandb: null
compute:
  target: null
  gpu: null
  processes: auto
  scratch: null
  nodes: 1
  leader: null
  serving: null
  spot: true
  instance: null
  region: null
  budget_usd: null
  max_hours: 24.0
  price_per_hour: null
  capacity_minutes: 10.0
  stall_minutes: 45.0
  webhook: null
  ssh_from: null
  vm_image: null
  format_disks: []
image:
  registry: null
  name: null
  flavour: auto
  base: null
slurm:
  login: null
  partition: null
  account: null
  container: auto
  python: null
  folder: null
  minutes: null
  options: []
cluster:
  name: spotfit-a4
  blueprint: slurm
  zone: null
  reservation: null
  spot: false
  flex_start: false
frozen:
  image: null
  model_revision: null
  gpu: null
  window: 64
  steps_per_epoch: 5
  schedule_steps: 3
  repeats: 1.2857142857142858
  preview_prompts:
  - ohwx, dog
  preview_rows: []
  labels: []
  is_multi_label: false
  dataset_revisions: {}
  metadata: null
  shards:
  - name: /project/photos
    part: 0
    size: 2780
    stamp: c369839e8fdea4f79bd4a0f3a78bb9f2
    digest: ea338bb8f6a7cb7ded75ba07bc1f03d4
  - name: /project/cats
    part: 0
    size: 648
    stamp: c701dca0a2b29a7b2ee5ac71d479d753
    digest: 3810b376be11c950cccbc36e5f356ca2
  - name: /project/more
    part: 0
    size: 1316
    stamp: fe0722905cc70d2d347c14f45b2d1db2
    digest: 3cfbf524f95786c2c8157ce0d889f904
