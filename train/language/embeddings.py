"""`method: head`: each text passes through the frozen model once, and the head trains on what came out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import xxhash

from spotfit.errors import SpotfitError
from spotfit.specs.fit_policy import Fit
from train.data.texts.text_samples import TextSample, Tokens
from train.gpu.device import Device
from train.language.micro_batches import by_length, classifier_inputs, padded
from train.language.model_checks import TOLERANCES, check_finite
from train.models.caches import Tensors, cache_of_texts
from train.session import Session

_POOLINGS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    lambda states: states[0],
    lambda states: states[-1],
    lambda states: states.mean(0),
]


class Embeddings:
    """The frozen model's output for each text, cached, and the head's logits from it."""

    def __init__(self, model: Any, session: Session, device: Device) -> None:
        self.model, self.device = model, device
        identity = (session.model, session.recipe.train.seed, device.dtype, session.gpus[:1], device.deterministic)
        folder = session.work / "encoded" / xxhash.xxh3_64_hexdigest(repr(identity).encode())
        size = 8 * model.config.get_text_config().hidden_size
        self.cache = cache_of_texts("Embeddings", size, folder, session, device)
        self.token = int(model.config.pad_token_id == 0)
        self.pooling: Callable[[torch.Tensor], torch.Tensor] = _POOLINGS[0]
        self._find_pooling()

    def _find_pooling(self) -> None:
        """Chooses the pooling that makes the head give the whole model's own logits."""
        row = np.arange(5, 12)
        with torch.no_grad(), self.device.autocast():
            self.model.eval()
            wanted = self.model(input_ids=padded([row], 0, self.device.place)).logits.float()
            check_finite(wanted, self.device)
            errors = []
            for pooling in _POOLINGS:
                self.pooling = pooling
                errors.append(
                    (self._head(self._embed([Tokens(row, row[:0], len(row))])).float() - wanted).norm().item()
                )
            self.model.train()
        self.pooling = _POOLINGS[errors.index(min(errors))]
        if min(errors) > TOLERANCES[self.device.dtype] * wanted.norm():
            raise SpotfitError("train.method is head, but this model's head reads every token.\nSet it to lora.")

    @torch.no_grad()
    def _embed(self, rows: Sequence[Tokens]) -> list[Tensors]:
        output = self.model.base_model.eval()(**classifier_inputs(self.model, rows, self.device.place))
        self.output_class, pooled = type(output), getattr(output, "pooler_output", None)
        return [
            {"last_hidden_state": self.pooling(output.last_hidden_state[at, : len(row.ids)])[None]}
            | ({} if pooled is None else {"pooler_output": pooled[at]})
            for at, row in enumerate(rows)
        ]

    def _head(self, embeddings: Sequence[Tensors]) -> torch.Tensor:
        """The model's own forward pass, in which its base answers with a text of one token."""
        output = self.output_class(**{name: torch.stack([each[name] for each in embeddings]) for name in embeddings[0]})
        ids = torch.full((len(embeddings), 1), self.token, device=self.device.place)
        self.model.base_model.forward = lambda *_, **__: output
        try:
            return self.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        finally:
            del self.model.base_model.forward

    def logits(self, samples: Sequence[TextSample]) -> torch.Tensor:
        keys = {sample.id: _cache_key(sample.tokens) for sample in samples}
        found = {key: tensors for key in keys.values() if (tensors := self.cache.get(key))}
        missing = list({keys[sample.id]: sample for sample in samples if keys[sample.id] not in found}.values())
        # Kernels round differently at each batch size, and a resumed run's cache misses are not the first run's.
        for group in by_length(missing, Fit(1 if self.device.deterministic else len(samples)), self.device.place):
            for sample, tensors in zip(group, self._embed([each.tokens for each in group]), strict=True):
                self.cache.put(keys[sample.id], tensors)
                found[keys[sample.id]] = tensors
        return self._head([found[keys[sample.id]] for sample in samples])


def _cache_key(tokens: Tokens) -> str:
    types = b"" if tokens.types is None else tokens.types.tobytes()
    return xxhash.xxh3_128_hexdigest(tokens.ids.tobytes() + types)
