# Your own transformers or TRL script, with the callback that reports, saves and resumes. See docs/scripts.md.
name: my-trainer
task: script
model: HuggingFaceTB/SmolLM2-135M
output: runs                # or az://, gs:// or s3://

data:
  source: texts.jsonl       # one file, with a line such as {"text": "..."} for each row

script:
  file: train_with_trainer.py   # `spotfit init --recipe script-trainer` writes it beside this file
  args: [--num_train_epochs, "1", --learning_rate, "1e-4", --logging_steps, "10"]   # any of TrainingArguments
  requirements: []          # such as trl
