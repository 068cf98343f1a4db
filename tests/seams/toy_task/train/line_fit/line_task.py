"""A toy task, in the trainer: least squares, by gradient descent."""

import json

import torch

from train.engine.model_shards import put_on_device
from train.engine.task import Loss, Task
from train.line_fit.points import read_point


class LineTask(Task):
    metric_names = ("points_below",)

    def __init__(self, session, device, ranks):
        torch.manual_seed(session.recipe.train.seed)
        self.model, self.device = torch.nn.Linear(1, 1), device
        self.nominal_count = session.recipe.train.batch_size
        put_on_device(self.model, (), session, device)

    def sample_reader(self, data):
        return read_point

    def micro_batches(self, samples, fit):
        return [samples[start : start + fit.micro_batch] for start in range(0, len(samples), fit.micro_batch)]

    def losses(self, samples, fit):
        for group in self.micro_batches(samples, fit):
            x, y = torch.tensor([[point.x, point.y] for point in group], device=self.device.place).split(1, dim=1)
            errors = self.model(x) - y
            yield Loss(errors.square().sum(), len(group), {"points_below": (errors > 0).sum().item()})

    def export(self, weights, folder):
        line = {"slope": weights["weight"].item(), "intercept": weights["bias"].item()}
        (folder / "line.json").write_text(json.dumps(line))
