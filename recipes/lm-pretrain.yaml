# Go on pretraining a base model on your own documents, however long they are. It fits one T4.
# Paths are relative to this file. docs/text.md describes the data, and docs/recipe.md every key.
name: my-pretrained
task: causal-lm
model: HuggingFaceTB/SmolLM2-135M   # a base model: plain text would wear away a chat model's manners
output: runs                # or az://, gs:// or s3://

data:
  source: documents         # a folder or zip of .txt and .md files, or JSONL with a document in each row's `text`
  long: split               # a document becomes as many samples as it needs, so every token is trained
  max_length: 2048
  holdout: 0                # 0.02 keeps whole documents for scoring, if a file or zip holds hundreds of them
  # validation: held-out    # or name the documents to score
  # new_tokens: ["<gene>", "</gene>"]    # marks or terms that should be one token each

train:
  method: full              # with `lora`, `lora: {embeddings: true}` also trains the embeddings, as for a new language
  epochs: 1
  batch_size: 32            # about 65,000 tokens a step
  lr: 1e-4
  warmup_steps: 0.03        # 3% of the run
  schedule: cosine

compute:
  gpu: any                  # a missing GPU is an error
