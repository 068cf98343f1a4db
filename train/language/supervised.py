"""Next-token prediction on replies, for any causal model that transformers has."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from spotfit.console import log
from spotfit.errors import BadSample
from spotfit.recipe.schema import Data
from spotfit.specs.fit_policy import Fit
from spotfit.specs.model_lookup import original_of
from train.data.texts.forms import Example
from train.data.texts.text_samples import TextReader, TextSample
from train.engine.model_shards import put_on_device
from train.engine.ranks import Ranks
from train.engine.task import Loss, Task
from train.gpu.device import Device
from train.language.decoder import Decoder
from train.language.encoders import ReplyEncoder
from train.language.lean_layers import use_lean_layers
from train.language.micro_batches import CPU_TOKENS, by_length, packs, padded_tokens
from train.language.model_folder import fetch_decoder
from train.language.new_tokens import NewTokens
from train.language.router_loss import ROUTER_LOSS
from train.language.text_adapter import Adapter, StoredAdapter
from train.language.weights import (
    Weights,
    blocks_of,
    copy_processor,
    decoder_class,
    freeze_towers,
    load_in_4_bits,
    load_model,
    save_model,
    stored_buffers,
)
from train.models.downloads import run_output
from train.models.kernels import speed_up
from train.models.recomputing import recompute_in_transformers
from train.session import Session

USUAL_TARGETS = 256  # in a sample


class CausalTask(Task):
    """Trains a decoder, or a LoRA on it, on the tokens that the encoder marks as targets."""

    metric_names: tuple[str, ...] = ("tokens",)
    encoder_class = ReplyEncoder

    def __init__(self, session: Session, device: Device, ranks: Ranks) -> None:
        self.recipe, self.device, train = session.recipe, device, session.recipe.train
        self.nominal_count = float(train.batch_size * USUAL_TARGETS)
        self.folder = fetch_decoder(session.model, self.recipe, session.scratch)
        self.encoder = self.encoder_class(self.folder, self.recipe.data)
        self.encoder.template.today = session.frozen.template_date or date.today()
        self.new_tokens = NewTokens(self.recipe.data.new_tokens, self.encoder.tokenizer, self.folder)
        # A run of the first release goes on with the tensors that it has.
        self.as_first_release = session.frozen.as_first_read
        self.kind = AutoModelForCausalLM if self.as_first_release else decoder_class(self.folder)
        self.base = original_of(session.model)
        earlier = run_output(session.model, session.scratch) if session.model.kind == "adapter" else None
        self.net = self._load(earlier)
        self.towers = freeze_towers(self.net) if train.method == "full" and not self.as_first_release else {}
        speed_up(self.net, device)
        use_lean_layers(self.net)
        self.buffers, self.model = stored_buffers(self.net), Decoder(self.net, device)
        self.blocks = blocks_of(self.net)
        self.sharding = put_on_device(self.model, self.blocks, session, device)
        warnings = self.model.find_route(self.encoder.max_length, ranks.all_agree)
        for warning in warnings + self.model.find_router(train.router_loss):
            if ranks.is_first:
                log.warning("%s", warning)
        log.info("%s", self.model.route)
        if self.model.router:
            log.info("The loss includes the router's, times %g (train.router_loss).", self.model.router.weight)
            self.metric_names += (ROUTER_LOSS,)
            self.mean_metrics += (ROUTER_LOSS,)
        self.questions = self._questions(session.frozen.preview_rows)

    def _load(self, earlier: Path | None) -> Any:
        train, kind = self.recipe.train, self.kind
        if train.lora.quantize:
            net = load_in_4_bits(kind, self.folder, train.lora.quantize, self.device)
        elif train.method == "lora":
            net = load_model(kind, self.folder, self.device.dtype)
        else:  # an adapter is merged in fp32, where its small changes are not rounded away
            net = load_model(kind, self.folder, torch.float32 if earlier else "auto")
        self.generation = net.generation_config
        own = self.generation.eos_token_id
        ends = [*self.encoder.end_tokens, *(own if isinstance(own, list) else [own])]
        self.generation.eos_token_id = [token for token in dict.fromkeys(ends) if token is not None]
        self.new_tokens.add_rows(net)
        stored = StoredAdapter(net, earlier) if earlier else None
        if train.method == "lora":
            self._adapt(net, stored)
        elif stored:
            stored.merge()
        return net

    def _adapt(self, net: Any, earlier: StoredAdapter | None) -> None:
        train = self.recipe.train
        torch.manual_seed(train.seed)
        self.adapter = Adapter(net.requires_grad_(False), train.lora, earlier, self.as_first_release)
        if train.lora.embeddings or self.new_tokens.ids:
            self.adapter.train_embeddings(None if train.lora.embeddings else self.new_tokens.ids, earlier)
        self.adapter.tell()
        if self.kind is not AutoModelForCausalLM:  # on a class for text alone, peft may find none of its layers
            log.info("To load this LoRA with peft, take its base from %s.", self.kind.__name__)

    def sample_reader(self, data: Data) -> TextReader:
        return TextReader(self.encoder)

    def micro_batches(self, samples: Sequence[TextSample], fit: Fit) -> list[list[TextSample]]:
        if not self.model.route.packs:
            return by_length(samples, fit, self.device.place)
        is_capped = not self.device.is_gpu and self.recipe.train.micro_batch == "auto"
        return packs(samples, fit, CPU_TOKENS if is_capped else sys.maxsize)

    def tokens_in(self, samples: Sequence[TextSample]) -> int:
        return sum(sample.size for sample in samples) if self.model.route.packs else padded_tokens(samples)

    def losses(self, samples: Sequence[TextSample], fit: Fit) -> Iterator[Loss]:
        recompute_in_transformers(self.net, self.blocks, fit)
        for group in self.micro_batches(samples, fit):
            rows, targets = [each.tokens.ids for each in group], [each.tokens.targets for each in group]
            total = self.model.loss(rows, targets, [each.weight for each in group])
            loss = Loss(total, int(sum(map(np.sum, targets))), {"tokens": sum(each.size for each in group)})
            yield self.model.with_router_loss(loss, [each.weight * each.tokens.targets.sum() for each in group])

    def idle_loss(self) -> torch.Tensor:
        return self.model.loss([np.array([2, 3, 4])], [np.array([False, False, True])], [0.0])

    def _questions(self, rows: list[Example]) -> list[Example]:
        if not (prompts := self.recipe.preview.prompts):
            return rows
        is_chat = any("messages" in row for row in rows)
        return [{"messages": [{"role": "user", "content": text}]} if is_chat else {"prompt": text} for text in prompts]

    def previews(self, trial: bool = False) -> dict[str, bytes]:
        preview, files = self.recipe.preview, {}
        if not (preview.steps and preview.tokens):
            return {}
        for number, question in enumerate(self.questions):
            try:
                ids = self.encoder.prompt_ids(question)[-max(1, self.encoder.max_length * 3 // 4) :]
            except BadSample:
                continue  # training skips that row too, and says why
            most = 1 if trial else max(1, min(preview.tokens, self.encoder.max_length - len(ids)))
            reply = self.model.generate(
                ids, max_new_tokens=most, do_sample=False, use_cache=True, synced_gpus=self.sharding != "none"
            )
            with self.encoder.lock:
                prompt, text = (self.encoder.tokenizer.decode(each) for each in (ids, reply))
            shown = {"prompt": prompt, "reply": text, "stopped": reply[-1] in self.generation.eos_token_id}
            files[f"{number}.json"] = json.dumps(shown, ensure_ascii=False, indent=1).encode()
        return files

    def export(self, weights: Weights, folder: Path) -> None:
        own = {name.removeprefix("net."): each for name, each in weights.items()}
        if self.recipe.train.method == "full":
            save_model(self.net, own | self.towers | self.buffers, self.device.dtype, folder)
        else:
            is_on_hub = self.base.kind == "hub"
            location, revision = (self.base.location, self.base.revision) if is_on_hub else (str(self.folder), None)
            self.adapter.save(own, folder, task_type="CAUSAL_LM", base_model_name_or_path=location, revision=revision)
        self._save_beside(folder)

    def _save_beside(self, folder: Path) -> None:
        self.generation.to_json_file(folder / "generation_config.json")
        with self.encoder.lock:
            self.encoder.tokenizer.save_pretrained(folder)
        copy_processor(self.folder, folder, with_template=not self.recipe.data.chat_template)

    def finish_export(self, folder: Path) -> None:
        if self.recipe.train.method == "lora" and self.recipe.train.lora.merge:
            base = load_model(self.kind, self.folder, "auto")  # never the 4-bit copy
            self.new_tokens.add_rows(base)
            StoredAdapter(base, folder).merge()
            shutil.rmtree(folder)
            base.save_pretrained(folder)
            self._save_beside(folder)
