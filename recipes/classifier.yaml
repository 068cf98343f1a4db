# Sort texts into classes. The result loads with transformers.pipeline("text-classification", "runs/NAME/model").
# Paths are relative to this file. docs/text.md describes the data, and docs/recipe.md every key.
name: my-classifier
task: text-classification
model: distilbert/distilbert-base-uncased
output: runs                # or az://, gs:// or s3://

data:
  source: texts.csv         # a table with `text` and `label`, or a fastText file of __label__ lines
  # text: review            # for columns with other names
  # label: stars
  holdout: 0.1              # gives accuracy, F1 and the confusion matrix
  max_length: 256

train:
  method: full              # head is much faster over many epochs, and wants an lr near 1e-3
  epochs: 2
  batch_size: 16
  lr: 5e-5
  schedule: linear
