name: folders
model: tiny
data: {source: [photos, cats, more/**], trigger: ohwx, resolution: 32}
sd3: {t5_length: 8}
train: {method: lora, lora: {rank: 1}, steps: 3, batch_size: 2, lr: 1e-3, log_samples: true}
preview: {steps: 0}
