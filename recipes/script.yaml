# Your own script, under `accelerate launch`. docs/scripts.md says what it is given.
name: my-script
task: script
output: runs                # or az://, gs:// or s3://

script:
  file: custom_train.py     # `spotfit init --recipe script` writes an example beside this file
  args: [--steps, "300"]
  requirements: []          # packages, or a requirements.txt, to bake into the image
