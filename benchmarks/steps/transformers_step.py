"""A language model's peer: transformers' own model and loss with peft, as its `Trainer` calls them."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from benchmarks.steps.peer_side import PeerSide


class TransformersSide(PeerSide):
    """Its rows are of one length, so it pays for no padding and no mask."""

    def load(self) -> Any:
        train = self.recipe.train
        model = AutoModelForCausalLM.from_pretrained(self.recipe.model, dtype=self.weights_dtype)
        shape = (self.micro_batch, self.recipe.data.max_length)
        self.ids = torch.randint(model.config.vocab_size, shape, device=self.accelerator.device)
        if train.activation_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        if train.compile:
            # Block by block, since a whole 7B model compiles for minutes. The loss's logits gain the most.
            for block in model.base_model.layers:
                block.compile()
            model.loss_function = torch.compile(model.loss_function)
        if train.method == "full":
            return model
        adapter = LoraConfig(
            task_type="CAUSAL_LM",
            r=train.lora.rank,
            lora_alpha=train.lora.alpha,
            lora_dropout=train.lora.dropout,
            target_modules="all-linear" if train.lora.targets == "auto" else train.lora.targets,
        )
        return get_peft_model(model, adapter)

    def loss(self) -> torch.Tensor:
        return self.model(input_ids=self.ids, labels=self.ids, use_cache=False).loss
