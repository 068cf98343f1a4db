"""DPO's reference: the scores that the model gave each reply when the run began."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import xxhash

from train.data.texts.text_samples import TextSample
from train.engine.model_shards import own_part
from train.engine.ranks import Ranks
from train.engine.task import Task
from train.engine.weight_average import swapped_in
from train.gpu.device import Device
from train.models.caches import cache_of_texts
from train.session import Session

BYTES_A_PAIR = 4096  # a block of the disk, or a tensor's overhead in RAM


class Reference:
    """Scores each pair once, and keeps the scores.

    There is no second model. The trained weights are swapped for a copy of their start, so a LoRA's reference is
    its base. Make it before a checkpoint is loaded.
    """

    def __init__(self, task: Task, session: Session, device: Device, ranks: Ranks) -> None:
        self.task, self.device, self.ranks = task, device, ranks
        self.trained = [each for each in task.model.parameters() if each.requires_grad]
        self.start = [own_part(each).detach().clone() for each in self.trained]
        # No later start finds this folder. The same path may hold another model by then, if that has been retrained.
        folder = session.work / "reference"
        self.cache = cache_of_texts("The reference's scores", BYTES_A_PAIR, folder, session, device)

    def scores(
        self, groups: Sequence[Sequence[TextSample]], score: Callable[[Sequence[TextSample]], torch.Tensor]
    ) -> list[torch.Tensor]:
        """What `score` gave for each group at the start, a line for each pair. Every process must ask."""
        keys = [[_cache_key(pair) for pair in group] for group in groups]
        found = {key: kept["scores"] for group in keys for key in group if (kept := self.cache.get(key))}
        missing = [[pair for pair in group if _cache_key(pair) not in found] for group in groups]
        if self.device.deterministic:
            # Kernels round by a pair's company, and a resumed run's cache misses are not the first run's.
            missing = [[pair] for group in missing for pair in group]
        missing = [group for group in missing if group]
        passes = len(missing) if self.task.sharding == "none" else int(self.ranks.most(len(missing)))
        if passes:
            was_training = self.task.model.training
            try:
                self.task.model.eval()
                with torch.no_grad(), swapped_in(self.start, self.trained):
                    for group in missing:
                        for pair, line in zip(group, score(group), strict=True):
                            found[_cache_key(pair)] = line
                            self.cache.put(_cache_key(pair), {"scores": line})
                    for _ in range(passes - len(missing)):  # the others need this process's part of the weights
                        self.task.idle_loss()
            finally:
                self.task.model.train(was_training)
        return [torch.stack([found[key] for key in group]) for group in keys]


def _cache_key(pair: TextSample) -> str:
    return xxhash.xxh3_128_hexdigest(np.concatenate([pair.tokens.ids, pair.tokens.targets]).tobytes())
