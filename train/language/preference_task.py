"""Training on pairs of a better and a worse reply, by DPO or SimPO."""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F

from spotfit.specs.fit_policy import Fit
from spotfit.specs.task_spec import spec_of
from train.data.texts.text_samples import TextSample
from train.engine.ranks import Ranks
from train.engine.task import Loss
from train.gpu.device import Device
from train.language.pair_encoder import PairEncoder, sides_of
from train.language.reference_scores import Reference
from train.language.supervised import CausalTask
from train.models.recomputing import recompute_in_transformers
from train.session import Session

REWARDS = ("reward_chosen", "reward_rejected", "reward_margin", "reward_accuracy")


class PreferenceTask(CausalTask):
    """Trains a decoder, or a LoRA on it, to reward each pair's chosen reply above its rejected one."""

    encoder_class = PairEncoder

    def __init__(self, session: Session, device: Device, ranks: Ranks) -> None:
        super().__init__(session, device, ranks)
        self.metric_names += REWARDS
        self.mean_metrics += REWARDS
        self.nominal_count = float(self.recipe.train.batch_size)
        _turn_off_dropout(self.net)
        has_reference = spec_of(self.recipe).has_reference(self.recipe)
        self.reference = Reference(self, session, device, ranks) if has_reference else None
        self.scored: list[Loss] = []
        """The losses of the validation pass that is under way."""

    def losses(self, samples: Sequence[TextSample], fit: Fit) -> Iterator[Loss]:
        recompute_in_transformers(self.net, self.blocks, fit)
        groups = self.micro_batches(samples, fit)
        at_start = self.reference.scores(groups, self._log_chances) if self.reference else [None] * len(groups)
        for group, reference in zip(groups, at_start, strict=True):
            loss = self._loss(group, reference)
            if not self.model.training:
                self.scored.append(loss)
            yield loss

    def _log_chances(self, pairs: Sequence[TextSample]) -> torch.Tensor:
        """A line for each pair: the log chance of its chosen reply, and of its rejected one."""
        sides = [side for pair in pairs for side in sides_of(pair.tokens)]
        return self.model.log_chances([side.ids for side in sides], [side.targets for side in sides]).view(-1, 2)

    def _loss(self, pairs: Sequence[TextSample], reference: torch.Tensor | None) -> Loss:
        settings, chances = self.recipe.preference, self._log_chances(pairs)
        if reference is None:  # SimPO rewards the mean log chance of a reply's tokens
            lengths = [[int(side.targets.sum()) for side in sides_of(pair.tokens)] for pair in pairs]
            rewards, wanted_lead = settings.beta * chances / self.device.send(torch.tensor(lengths)), settings.margin
        else:
            rewards, wanted_lead = settings.beta * (chances - reference), 0.0
        chosen, rejected = rewards.unbind(1)
        lead, weights = chosen - rejected, self.device.send(torch.tensor([pair.weight for pair in pairs]))
        total = (-F.logsigmoid(lead - wanted_lead) * weights).sum()
        sums = (each.detach().sum() for each in (chosen, rejected, lead, lead > 0))
        tokens = sum(pair.size for pair in pairs)
        loss = Loss(total, len(pairs), {"tokens": tokens, **dict(zip(REWARDS, sums, strict=True))})
        return self.model.with_router_loss(loss, [pair.weight / 2 for pair in pairs for _ in range(2)])

    def measures(self, total: Callable[[Sequence[float]], list[float]]) -> dict[str, float]:
        scored, self.scored = self.scored, []
        own = [sum(float(loss.metrics[name]) for loss in scored) for name in REWARDS]
        pairs, *sums = total([sum(loss.count for loss in scored), *own])
        return {f"eval_{name}": each / pairs for name, each in zip(REWARDS, sums, strict=True)}


def _turn_off_dropout(net: torch.nn.Module) -> None:
    """The model's own dropout would count as a difference from the reference. `train.lora.dropout` stays."""
    for name, module in net.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        for setting, value in vars(module).items():
            if setting.endswith(("dropout", "jitter_noise")) and isinstance(value, float):
                setattr(module, setting, 0.0)
