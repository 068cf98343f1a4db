"""What the peers share: accelerate's loop, as the libraries' example scripts have it, with fused AdamW."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from benchmarks.steps.sides import Side
from spotfit.gpus import Gpu
from spotfit.recipe import Recipe
from train.gpu.choices import choose
from train.gpu.device import DTYPES
from train.libraries import quieten


class PeerSide(Side):
    """A stock model with Spotfit's batch, micro-batch and precision. Its inputs wait on the device."""

    def __init__(self, recipe: Recipe, gpus: list[Gpu], folder: Path) -> None:
        quieten()
        self.recipe, train = recipe, recipe.train
        self.micro_batch = int(train.micro_batch)
        self.passes = train.batch_size // self.micro_batch
        choices = choose(train, gpus, recipe.reads_text)
        torch.backends.cuda.matmul.allow_tf32 = choices.tf32
        self.dtype = DTYPES[choices.precision]
        # Frozen weights are kept in 16 bits; trained ones in fp32, under autocast.
        self.weights_dtype = self.dtype if train.method == "lora" else torch.float32
        self.accelerator = Accelerator(
            cpu=not gpus,
            mixed_precision="no" if choices.precision == "fp32" else choices.precision,
            gradient_accumulation_steps=self.passes,
        )
        model = self.load().to(self.accelerator.device).train()
        self.trained = [each for each in model.parameters() if each.requires_grad]
        self.trained_parameters = sum(map(torch.numel, self.trained))
        optimizer = torch.optim.AdamW(self.trained, lr=train.lr, weight_decay=train.weight_decay, fused=True)
        self.model, self.optimizer = self.accelerator.prepare(model, optimizer)

    @abstractmethod
    def load(self) -> Any:
        """Makes a micro-batch of inputs, and returns the model, with all that the recipe adds to it."""

    @abstractmethod
    def loss(self) -> torch.Tensor:
        """The mean loss of a micro-batch."""

    def step(self) -> float:
        for _ in range(self.passes):
            with self.accelerator.accumulate(self.model):
                loss = self.loss()
                self.accelerator.backward(loss)
                if self.accelerator.sync_gradients:
                    self.accelerator.clip_grad_norm_(self.trained, self.recipe.train.max_grad_norm)
                self.optimizer.step()
                self.optimizer.zero_grad()
        return loss.item()
