# A Flair text classifier, as a script of your own. docs/scripts.md says what it is given.
name: my-flair
task: script
model: distilbert/distilbert-base-uncased
output: runs                # or az://, gs:// or s3://

data:
  source: corpus            # train.txt, dev.txt and test.txt, of __label__ lines

script:
  file: train_flair.py      # `spotfit init --recipe flair` writes it beside this file
  args: [--epochs, "2", --batch-size, "16"]
  requirements:             # Flair needs transformers 4. Unpinned, pip would choose a very old Flair instead.
    - flair==0.15.1
    - transformers>=4.57,<5

compute:
  processes: 1              # this script uses one GPU
