"""Three steps of TRL's own trainers on each of `cases.json`, in the peer's interpreter: python trl_losses.py MODEL."""

import json
import sys
from pathlib import Path

from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer

SETTINGS = {
    "beta": 0.5,
    "max_steps": 3,
    "per_device_train_batch_size": 6,
    "learning_rate": 1e-3,
    "lr_scheduler_type": "constant",
    "logging_steps": 1,
    "bf16": False,
    "use_cpu": True,
    "save_strategy": "no",
    "report_to": "none",
    "disable_tqdm": True,
}
FIGURES = {"loss": "loss", "grad_norm": "grad_norm", "reward_margin": "rewards/margins"}

for name, (loss, rows) in json.loads(Path("cases.json").read_text()).items():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(sys.argv[1]), AutoTokenizer.from_pretrained(sys.argv[1])
    parts = {"train_dataset": Dataset.from_list(rows), "processing_class": tokenizer}
    if loss == "dpo":
        trainer = DPOTrainer(model, args=DPOConfig(name, **SETTINGS), **parts)
    else:
        tokenizer.bos_token = None  # this trainer would put it first, though the tokenizer does not
        trainer = CPOTrainer(model, args=CPOConfig(name, loss_type="simpo", cpo_alpha=0, **SETTINGS), **parts)
    trainer.train()
    steps = trainer.state.log_history[:3]
    Path(f"{name}.json").write_text(json.dumps({own: [step[its] for step in steps] for own, its in FIGURES.items()}))
