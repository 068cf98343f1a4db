"""TRL's SFTTrainer or DPOTrainer, for `benchmarks.language`: python trl_side.py TASK SHARED_JSON OWN_JSON NAME."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

task, shared, own, name = sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3]), sys.argv[4]
step_ends: list[float] = []


class Clock(TrainerCallback):
    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        step_ends.append(time.perf_counter())


settings = {
    "output_dir": name,
    "per_device_train_batch_size": shared["batch_size"],
    "num_train_epochs": 1,
    "learning_rate": shared["lr"],
    "lr_scheduler_type": "constant",
    "weight_decay": 0,
    "bf16": shared["precision"] == "bf16",
    "fp16": shared["precision"] == "fp16",
    "use_cpu": not torch.cuda.is_available(),
    "model_init_kwargs": {"dtype": {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}[shared["precision"]]},
    "save_strategy": "no",
    "report_to": "none",
}
rows = [json.loads(line) for line in Path("train.jsonl").read_text().splitlines()]
if task == "preference":  # its sampler cannot find a pair's length by itself
    rows = [
        row | {"length": max(len(str(row["prompt"] + row[side])) for side in ("chosen", "rejected"))} for row in rows
    ]
trainer_class, config_class = (DPOTrainer, DPOConfig) if task == "preference" else (SFTTrainer, SFTConfig)
trainer = trainer_class(
    shared["model"],
    args=config_class(**settings | own),
    train_dataset=Dataset.from_list(rows),
    peft_config=LoraConfig(r=16, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    callbacks=[Clock()],
)
trainer.train()
trainer.save_model(f"{name}/model")
speed = shared["batch_size"] * (len(step_ends) - 1) / (step_ends[-1] - step_ends[0])
Path(name, "speed.json").write_text(json.dumps(speed))
