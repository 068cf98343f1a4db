"""One label or several for a text, with any model that transformers can classify with."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModelForSequenceClassification

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Data
from spotfit.specs.fit_policy import Fit
from train.data.texts.text_samples import TextReader, TextSample
from train.engine.model_shards import put_on_device
from train.engine.ranks import Ranks
from train.engine.task import Loss, Task
from train.gpu.device import Device
from train.language.embeddings import Embeddings
from train.language.encoders import LabelEncoder
from train.language.lean_layers import use_lean_layers
from train.language.micro_batches import by_length, classifier_inputs, padded_tokens
from train.language.model_folder import fetch_classifier
from train.language.scores import Scorecard, report_text
from train.language.text_adapter import Adapter, StoredAdapter
from train.language.weights import Weights, blocks_of, load_model, save_model, stored_buffers
from train.models.downloads import run_output
from train.models.kernels import speed_up
from train.models.recomputing import recompute_in_transformers
from train.session import Session

EVALUATION = "evaluation.json"


class ClassifierTask(Task):
    """Trains the whole model, a LoRA or only the head to give a text its labels."""

    metric_names = ("tokens",)

    def __init__(self, session: Session, device: Device, ranks: Ranks) -> None:
        self.recipe, self.device, train = session.recipe, device, session.recipe.train
        self.labels, self.is_multi_label = session.frozen.labels, session.frozen.is_multi_label
        self.nominal_count = float(train.batch_size)
        folder = fetch_classifier(session.model, self.recipe, session.scratch)
        self.encoder = LabelEncoder(folder, self.recipe.data, self.labels)
        self.model = self._load(folder)
        if session.model.kind == "adapter":
            StoredAdapter(self.model, run_output(session.model, session.scratch)).merge()
        self.buffers = stored_buffers(self.model)
        self.adapter: Adapter | None = None
        self._choose_trained(session.frozen.as_first_read)
        speed_up(self.model, device)
        use_lean_layers(self.model)
        put_on_device(self.model.train(), (), session, device)
        self.blocks = blocks_of(self.model)
        self.embeddings = Embeddings(self.model, session, device) if train.method == "head" else None
        self.scorecard = Scorecard(self.labels, self.is_multi_label)
        self.report: dict[str, Any] | None = None

    def _load(self, folder: Path) -> Any:
        tokenizer = self.encoder.tokenizer
        # A decoder scores a text at its last token, which it finds by the pad id.
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
        if tokenizer.pad_token is None:
            raise SpotfitError("model: its tokenizer has no pad or end token.\nSet one in its tokenizer_config.json.")
        tokenizer.model_max_length = self.encoder.max_length
        torch.manual_seed(self.recipe.train.seed)  # for the new head
        model = load_model(
            AutoModelForSequenceClassification,
            folder,
            torch.float32,
            id2label=dict(enumerate(self.labels)),
            label2id=self.encoder.numbers,
            problem_type=f"{'multi' if self.is_multi_label else 'single'}_label_classification",
            ignore_mismatched_sizes=True,
        )
        model.config.pad_token_id = model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
        # A decoder would keep keys and values under each block's number, and so need a compiled graph for each.
        model.config.get_text_config().use_cache = False
        return model

    def _choose_trained(self, as_first_release: bool) -> None:
        train, base = self.recipe.train, set(self.model.base_model.parameters())
        head = [each for each in self.model.parameters() if each not in base]
        if train.method == "full":
            return
        for parameter in base:
            parameter.requires_grad_(False)
            parameter.data = parameter.data.to(self.device.dtype)
        if train.method == "lora":
            self.adapter = Adapter(self.model, train.lora, as_first_release=as_first_release)
            self.adapter.tell()
        for parameter in head:
            parameter.requires_grad_(True)

    def sample_reader(self, data: Data) -> TextReader:
        return TextReader(self.encoder)

    def micro_batches(self, samples: Sequence[TextSample], fit: Fit) -> list[list[TextSample]]:
        if self.embeddings:
            return [list(samples[at : at + fit.micro_batch]) for at in range(0, len(samples), fit.micro_batch)]
        return by_length(samples, fit, self.device.place)

    def tokens_in(self, samples: Sequence[TextSample]) -> int | None:
        return None if self.embeddings else padded_tokens(samples)

    def logits(self, samples: Sequence[TextSample]) -> torch.Tensor:
        with self.device.autocast():
            if self.embeddings:
                return self.embeddings.logits(samples).float()
            inputs = classifier_inputs(self.model, [sample.tokens for sample in samples], self.device.place)
            return self.model(**inputs).logits.float()

    def losses(self, samples: Sequence[TextSample], fit: Fit) -> Iterator[Loss]:
        recompute_in_transformers(self.model, self.blocks, fit)
        for group in self.micro_batches(samples, fit):
            logits, marks = self.logits(group), np.zeros((len(group), len(self.labels)), bool)
            for row, sample in zip(marks, group, strict=True):
                row[sample.tokens.targets] = True
            if not self.model.training:
                self.scorecard.add(logits.cpu().numpy(), marks)
            wanted = self.device.send(torch.from_numpy(marks).float())
            if self.is_multi_label:
                each = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(1)
            else:
                each = F.cross_entropy(logits, wanted, reduction="none")
            total = each @ self.device.send(torch.tensor([float(sample.weight) for sample in group]))
            yield Loss(total, len(group), {"tokens": sum(sample.size for sample in group)})

    def measures(self, total: Callable[[Sequence[float]], list[float]]) -> dict[str, float]:
        self.report, self.scorecard = self.scorecard.report(total), Scorecard(self.labels, self.is_multi_label)
        return {name: self.report[name] for name in ("accuracy", "f1")}

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        return {EVALUATION: json.dumps(self.report, ensure_ascii=False).encode()} if self.report else {}

    def export(self, weights: Weights, folder: Path) -> None:
        """Writes a whole model, whatever the method, so that `transformers.pipeline` needs nothing else."""
        state = {name: weights[name] if name in weights else each.cpu() for name, each in self.model.named_parameters()}
        if self.adapter:
            state = self.adapter.merged_into(state)
        save_model(self.model, state | self.buffers, torch.float32, folder)
        with self.encoder.lock:
            self.encoder.tokenizer.save_pretrained(folder)

    def finish_export(self, folder: Path) -> None:
        if self.report:
            (folder / EVALUATION).write_bytes(self.previews()[EVALUATION])
            log.info("%s", report_text(self.report))
