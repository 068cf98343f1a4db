format: 1
name: text
task: causal-lm
model: tiny
output: /project/runs
data:
  source:
  - path: /project/rows.jsonl
    repeats: 1
    caption: null
    weight: 1.0
  validation: []
  validation_samples: auto
  holdout: 0.0
  metadata: null
  key: id
  caption: null
  trigger: null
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
  resolution: 1024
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
  steps: 6
  batch_size: 4
  micro_batch: auto
  activation_checkpointing: auto
  sharding: auto
  optimizer: adamw
  lr: 0.001
  schedule: constant
  warmup_steps: 2
  weight_decay: 0.01
  max_grad_norm: 1.0
  seed: 0
  precision: auto
  deterministic: false
  compile: false
  trial_minutes: null
  log_samples: true
sd3:
  t5: true
  t5_length: 256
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
  snapshot_every: 0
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
  steps_per_epoch: 4
  schedule_steps: 6
  repeats: 1.0
  preview_prompts: []
  preview_rows:
  - messages:
    - role: user
      content: Count to 8.
    tools: null
  - messages:
    - role: user
      content: Count to 1.
    tools: null
  labels: []
  is_multi_label: false
  dataset_revisions: {}
  metadata: null
  shards:
  - name: /project/rows.jsonl
    part: 0
    size: 1439
    stamp: '1798208916017646267'
    digest: 8f3cb92c1fcd24be55e930dddcf82e83
