"""From an example to its tokens, and which of them are trained on."""

import json
import threading
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from spotfit.console import log
from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.pipeline_files import PROCESSOR_TEMPLATE
from spotfit.inputs.remarks import Remark
from spotfit.recipe.schema import Data, Recipe
from spotfit.specs.model_lookup import find_model
from train.data.texts.chat_messages import is_trained
from train.data.texts.forms import Example
from train.data.texts.labelled_forms import in_one_form
from train.data.texts.text_samples import AS_FIRST_READ, CUT_OFF, UNKNOWN_LABEL, Tokens
from train.language.chat_template import PLAIN_TEMPLATE, ChatTemplate
from train.language.left_out import LeftOut
from train.language.long_texts import shortened
from train.language.model_folder import fetch_classifier, fetch_decoder
from train.language.reply_spans import ReplyFinder, Span

_CALLS_LOST = Remark(
    "The chat template has no tool calls, and this run goes on without them", "row", "A new run would be refused."
)


class Encoder:
    """A model's tokenizer, and the most tokens that a sample may have."""

    def __init__(self, folder: Path, data: Data) -> None:
        from transformers import AutoConfig, AutoTokenizer

        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise cannot_load(error) from None
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise SpotfitError(f"model: {folder} has no tokenizer files.\nSave the tokenizer beside the weights.")
        positions = getattr(config, "max_position_embeddings", None) or data.max_length
        self.max_length: int = min(data.max_length, positions)
        self.lock = threading.Lock()  # a call may change the tokenizer's settings


def cannot_load(error: Exception) -> SpotfitError:
    cause = str(error).strip().split("\n")[0][:300]
    return SpotfitError(f"model: it cannot be loaded. {cause}\nName one that transformers loads without its own code.")


class LabelEncoder(Encoder):
    """Turns a labelled text, or pair of texts, into its tokens and the numbers of its labels."""

    def __init__(self, folder: Path, data: Data, labels: Sequence[str]) -> None:
        super().__init__(folder, data)
        self.max_length = min(self.max_length, self.tokenizer.model_max_length)
        self.numbers = {label: number for number, label in enumerate(labels)}
        # A run that began with the first release may have labels in any Unicode form.
        self._by_one_form = {in_one_form(label): number for label, number in self.numbers.items()}

    def __call__(self, example: Example) -> Tokens:
        labels = [self.numbers.get(label, self._by_one_form.get(in_one_form(label))) for label in example["labels"]]
        if None in labels:
            raise BadSample(UNKNOWN_LABEL)
        with self.lock:
            from_end = self.tokenizer.truncation_side == "left"
            whole = [example[name] for name in ("text", "text_pair") if name in example]
            short = [shortened(self.tokenizer, text, self.max_length, from_end=from_end) for text in whole]
            texts = [each.text for each in short]
            found = self.tokenizer(*texts, verbose=False)
            uncut = len(found.input_ids) + sum(each.tokens_left_out for each in short)
            if uncut > self.max_length:  # again, so that the closing token stays, and the longer of two texts is cut
                found = self.tokenizer(*texts, truncation=True, max_length=self.max_length)
        ids = np.array(found.input_ids or [self.tokenizer.pad_token_id], np.int64)
        types = found.get("token_type_ids") if len(texts) == 2 else None
        return Tokens(ids, np.array(labels, np.int64), uncut, np.array(types, np.int64) if types else None)


class ReplyEncoder(Encoder):
    """Turns a chat, a prompt with its completion, or plain text into tokens, and marks those to predict."""

    def __init__(self, folder: Path, data: Data) -> None:
        super().__init__(folder, data)
        tokenizer = self.tokenizer
        if tokenizer.eos_token is None:
            raise SpotfitError("model: its tokenizer has no end token.\nSet eos_token in its tokenizer_config.json.")
        tokenizer.chat_template = data.chat_template or tokenizer.chat_template or _other_template(folder)
        tokenizer.add_tokens(data.new_tokens)
        self.template = ChatTemplate(tokenizer)
        self._find_replies = ReplyFinder(self.template, trains_thoughts=data.thinking == "train")
        self._left_out = LeftOut(self.template)
        self._warned: set[Remark] = set()
        self.on_remark: Callable[[Remark], None] = self._warn_once
        """It is told what the template does to each chat that the user may not expect."""
        bare, marked = (tokenizer("a", add_special_tokens=marks).input_ids for marks in (False, True))
        self.opening = marked[: marked.index(bare[0])]
        self.end_tokens = self._end_tokens()

    def _end_tokens(self) -> list[int]:
        """The tokens at which a reply stops. A base model's own end token is often not its template's."""
        turns = [{"role": "user", "content": "Ready?"}, {"role": "assistant", "content": "Yes."}]
        try:
            ids, targets = self.marked(*self._find_replies(turns, None))
        except BadSample as refusal:
            raise SpotfitError(
                f"The chat template cannot render a plain question and reply: {refusal.__cause__}\n"
                "Correct it, or give another in data.chat_template."
            ) from None
        after_calls = self.tokenizer.convert_tokens_to_ids(self._find_replies.call_ends[:1])
        return list(dict.fromkeys([int(np.array(ids)[targets][-1]), self.tokenizer.eos_token_id, *after_calls]))

    def __call__(self, example: Example) -> Tokens:
        with self.lock:
            ids, targets, left_out = self._tokens(example)
        targets[0] = False  # nothing predicts the first token
        if not targets[: self.max_length].any():
            raise BadSample(CUT_OFF)
        # What follows the last reply teaches nothing, so losing it is no cut.
        uncut = len(ids) + left_out if targets[self.max_length :].any() else min(len(ids), self.max_length)
        return Tokens(ids[: self.max_length], targets[: self.max_length], uncut)

    def text_of(self, example: Example) -> tuple[str, list[Span]]:
        """The example as one text, with the stretches of it that are trained on."""
        if "messages" in example:
            return self._chat(example)
        prompt, end = example.get("prompt", ""), self.tokenizer.eos_token
        text = prompt + (example.get("completion") or example["text"]).removesuffix(end) + end
        return text, [(len(prompt), len(text))]

    def _tokens(self, example: Example) -> tuple[np.ndarray, np.ndarray, int]:
        """The tokens, their marks, and about how many more a very long example has, far past `max_length`."""
        text, spans = self.text_of(example)
        opening = [] if "messages" in example else self.opening
        short = shortened(self.tokenizer, text, self.max_length)
        ids, targets = self.marked(short.text, list(dict.fromkeys(short.span(*span) for span in spans)))
        if ids[: len(opening)] == opening:  # the text starts with them itself
            opening = []
        targets = np.concatenate([np.zeros(len(opening), bool), targets])
        return np.array(opening + ids, np.int64), targets, short.tokens_left_out

    def marked(self, text: str, spans: list[Span]) -> tuple[list[int], np.ndarray]:
        """The text's tokens, with whether each lies in one of the spans."""
        if self.tokenizer.is_fast:
            found = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            starts, ends = np.array(found.offset_mapping).T
            # Some tokenizers trim a token's leading space from its offsets, which leaves a lone space no width.
            in_spans = (((ends > start) | (starts >= start)) & (starts < end) for start, end in spans)
            return found.input_ids, reduce(np.logical_or, in_spans)
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        pieces = [self.tokenizer.encode(text[a:b], add_special_tokens=False) for a, b in pairwise(edges)]
        marks = [np.full(len(piece), number % 2 == 1) for number, piece in enumerate(pieces)]
        return list(chain.from_iterable(pieces)), np.concatenate(marks)

    def _chat(self, example: Example) -> tuple[str, list[Span]]:
        """The chat's text, and where its replies lie. `on_remark` is told of all that the template moves or omits."""
        tools, first = example.get("tools"), example.get("first", 0)
        messages = [
            each | {"weight": 0} if each["role"] == "assistant" and not (at >= first and is_trained(each)) else each
            for at, each in enumerate(example["messages"])
        ]
        remarks = []
        if example.get(AS_FIRST_READ) and not self.template.calls and any(each.get("tool_calls") for each in messages):
            remarks.append(_CALLS_LOST)
            messages = [{name: each[name] for name in each if name != "tool_calls"} for each in messages]
        messages = self.template.fitted(messages, remarks.append)
        found = self._find_replies(messages, tools)
        for remark in dict.fromkeys([*remarks, *self._left_out(messages, tools)]):
            self.on_remark(remark)
        return found

    def _warn_once(self, remark: Remark) -> None:
        if remark not in self._warned:
            self._warned.add(remark)
            log.warning("%s. %s", remark.fact, remark.advice)

    def prompt_ids(self, example: Example) -> list[int]:
        """What the model is given to answer, in a preview. Only its last `max_length` tokens are of use."""
        with self.lock:
            is_chat = "messages" in example
            if is_chat:
                messages = self.template.fitted(example["messages"], lambda remark: None)
                text = self.template.render(messages, example.get("tools"), asks=True)
            else:
                text = example["prompt"]
            text = shortened(self.tokenizer, text, self.max_length, from_end=True).text
            ids = self.tokenizer.encode(text, add_special_tokens=False)
            return ids if is_chat else self.opening + ids or [self.tokenizer.eos_token_id]


def _other_template(folder: Path) -> str:
    """For a tokenizer that has none: its processor's, which an export keeps, or else a plain one."""
    file = folder / PROCESSOR_TEMPLATE
    return json.loads(file.read_bytes())["chat_template"] if file.exists() else PLAIN_TEMPLATE


def inspection_reply_encoder(recipe: Recipe, scratch: Path, labels: Sequence[str]) -> ReplyEncoder:
    return ReplyEncoder(fetch_decoder(find_model(recipe), recipe, scratch, with_weights=False), recipe.data)


def inspection_label_encoder(recipe: Recipe, scratch: Path, labels: Sequence[str]) -> LabelEncoder:
    return LabelEncoder(fetch_classifier(find_model(recipe), recipe, scratch, with_weights=False), recipe.data, labels)
