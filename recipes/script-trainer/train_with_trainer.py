"""An ordinary transformers script, apart from `resumable`. A trainer from TRL takes it in the same way."""

import os

import datasets
import transformers

from spotfit.callback import resumable

(arguments,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses()
tokenizer = transformers.AutoTokenizer.from_pretrained(os.environ["SPOTFIT_MODEL"])
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
rows = datasets.load_dataset("json", data_files=os.environ["SPOTFIT_DATA"], split="train")

trainer = transformers.Trainer(
    model=transformers.AutoModelForCausalLM.from_pretrained(os.environ["SPOTFIT_MODEL"], dtype="float32"),
    args=arguments,
    train_dataset=rows.map(lambda row: tokenizer(row["text"], truncation=True, max_length=1024)),
    data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    processing_class=tokenizer,
)
resumable(trainer).train()
