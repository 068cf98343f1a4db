"""A model's chat template, and chats in the form that it takes. Its habits are found by rendering made-up chats."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import lru_cache
from itertools import groupby, product
from typing import Any, NamedTuple

import xxhash

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remark, Remarks
from train.data.texts.chat_messages import (
    INLINE_THOUGHT,
    THOUGHT_KEYS,
    Message,
    split_thought,
    text_in,
    without_thought,
)
from train.data.texts.text_samples import NO_TOOL_CALLS, NOT_RENDERED
from train.data.texts.tool_calls import calls_in, decoded

# For a base model that has none.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}### {{ message.role | capitalize }}:\n{{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{{ '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}### Assistant:{{ '\n' }}{% endif %}"
)
# The words of the made-up chats, which no template writes by itself.
ASKED, SAID, THOUGHT, CALLED, ARGUMENT, RESULT = (f"probe_{number}_" for number in range(6))
QUESTION, REPLY = {"role": "user", "content": ASKED}, {"role": "assistant", "content": SAID}
_PARAMETERS = {"type": "object", "properties": {"word": {"type": "string", "description": "Any"}}, "required": ["word"]}
TOOLS = [{"type": "function", "function": {"name": "probe", "description": "Probes.", "parameters": _PARAMETERS}}]
_ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")
_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")  # the only kind that Mistral's templates take

_NAME_ANOTHER = "If that is not wanted, give another template in data.chat_template."
_SYSTEM_MOVED = Remark(
    "The chat template has no system message, so its text opens the first question", "row", _NAME_ANOTHER
)
_CALLS_IN_TURN = Remark(
    "The chat template takes one tool call in a message, so parallel calls are made one after another",
    "row",
    _NAME_ANOTHER,
)
_THOUGHT_INLINE = Remark(
    "The chat template has no place for reasoning, so it opens the reply, between <think> and </think>",
    "row",
    "To leave it out, set data.thinking to drop.",
)


class CallStyle(NamedTuple):
    """The form in which a template takes tool calls."""

    wants_text: bool
    """The arguments are JSON text, and not a mapping."""
    wants_short_ids: bool
    takes_several: bool = True


class ChatTemplate:
    """Renders chats with a tokenizer's template. `fitted` first gives a chat the form that the template takes."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.today = date.today()
        """For a template that prints the date."""
        self.has_role = {
            role: RESULT in self.tried([{"role": role, "content": RESULT}, QUESTION, REPLY])
            for role in ("system", "developer")
        }
        self.thought_key = next(
            (key for key in THOUGHT_KEYS if THOUGHT in self.tried([QUESTION, REPLY | {key: THOUGHT}])), None
        )
        """The field in which it takes a reply's reasoning."""
        inline = REPLY | {"content": f"<think>{THOUGHT}</think>{SAID}"}
        self.keeps_inline_thought = THOUGHT in self.tried([QUESTION, inline])
        self.calls = self._call_style()
        """None if it has no tool calls."""

    def render(self, messages: list[Message], tools: Any = None, *, asks: bool = False) -> str:
        try:
            template = _on_day(self.tokenizer.get_chat_template(tools=tools), self.today)
            return self.tokenizer.apply_chat_template(
                messages, tools, chat_template=template, tokenize=False, add_generation_prompt=asks
            )
        except Exception as error:  # a template is a program, which can fail in any way
            raise BadSample(NOT_RENDERED) from error

    def tried(self, messages: list[Message], tools: Any = None, *, asks: bool = False) -> str:
        """As `render`, but a chat that the template refuses gives no text."""
        try:
            return self.render(messages, tools, asks=asks)
        except BadSample:
            return ""

    def _call_style(self) -> CallStyle | None:
        for short_ids, wants_text in product((False, True), repeat=2):
            style = CallStyle(wants_text, short_ids)
            text = self.tried(made_up_calls(style), TOOLS)
            is_misprinted = f"{{'word': '{ARGUMENT}" in text or f'\\"{ARGUMENT}' in text
            if CALLED in text and ARGUMENT in text and not is_misprinted:
                return style._replace(takes_several=f"{CALLED}1" in self.tried(made_up_calls(style, 2)[:2], TOOLS))
        return None

    def fitted(self, messages: list[Message], remark: Callable[[Remark], None]) -> list[Message]:
        """The chat as the template takes it. `remark` is told of each change that alters what the model learns."""
        messages = [self._with_thought(each, remark) if each["role"] == "assistant" else each for each in messages]
        if any("tool_calls" in message for message in messages):
            messages = self._with_calls(messages, remark)
        if not self.has_role["developer"]:
            messages = [each | {"role": "system"} if each["role"] == "developer" else each for each in messages]
        if not self.has_role["system"] and [each["role"] for each in messages[:2]] == ["system", "user"]:
            remark(_SYSTEM_MOVED)
            system, question, *others = messages
            messages = [question | {"content": f"{system['content']}\n\n{question['content']}".lstrip()}, *others]
        return messages

    def _with_thought(self, reply: Message, remark: Callable[[Remark], None]) -> Message:
        thought = next((text_in(reply[key]) for key in THOUGHT_KEYS if reply.get(key)), "")
        inline, content = split_thought(reply["content"])
        if not thought and not (inline and self.thought_key):
            return reply
        if found := INLINE_THOUGHT.match(inline):
            thought = "\n".join(dict.fromkeys(filter(None, (thought.strip(), found[1].strip()))))
        reply = without_thought(reply)
        if self.thought_key:
            return reply | {self.thought_key: thought} if thought else reply
        if self.keeps_inline_thought:
            remark(_THOUGHT_INLINE)
        return reply | {"content": f"<think>\n{thought.strip()}\n</think>\n\n{content}"}

    def _with_calls(self, messages: list[Message], remark: Callable[[Remark], None]) -> list[Message]:
        if not (style := self.calls):
            if any(message.get("tool_calls") for message in messages):
                raise BadSample(NO_TOOL_CALLS)
            return messages
        messages = list(_in_order_of_calls(_paired(messages, style)))
        if style.takes_several or all(len(message.get("tool_calls", ())) < 2 for message in messages):
            return messages
        remark(_CALLS_IN_TURN)
        return list(_one_by_one(messages))


def made_up_calls(style: CallStyle, count: int = 1) -> list[Message]:
    """A question, a reply that calls a tool so many times, the first call's result, and a last reply."""
    calls = [{"id": f"call_{at}", "name": f"{CALLED}{at}", "arguments": {"word": ARGUMENT}} for at in range(count)]
    caller = {"role": "assistant", "content": "", "tool_calls": calls}
    return list(_paired([QUESTION, caller, {"role": "tool", "content": RESULT}, REPLY], style))


def _paired(messages: list[Message], style: CallStyle) -> Iterator[Message]:
    """The messages, where each call has an id, and each result has its call's id and name. Templates look for them."""
    waiting: list[tuple[Any, dict[str, Any]]] = []  # the calls that have no result yet, each after the id it came with
    for at, message in enumerate(messages):
        if calls := calls_in(message.get("tool_calls"), Remarks()):
            fitted = [_fitted_call(call, f"{at} {number}", style) for number, call in enumerate(calls)]
            if not at or messages[at - 1]["role"] != "assistant":
                waiting = []
            waiting += [(call.get("id"), new) for call, new in zip(calls, fitted, strict=True)]
            yield message | {"tool_calls": fitted}
        elif message["role"] == "tool" and waiting:
            _, call = waiting.pop(_answered_by(message, waiting))
            yield message | {"tool_call_id": call["id"], "name": call["function"]["name"]}
        else:  # many templates take an empty list for a call
            yield {name: value for name, value in message.items() if name != "tool_calls"}


def _answered_by(result: Message, waiting: list[tuple[Any, dict[str, Any]]]) -> int:
    """Which of the waiting calls a result belongs to: the one with its id, or else its name, or else the first."""
    by_id = (at for at, (own_id, _) in enumerate(waiting) if own_id == text_in(result.get("tool_call_id")))
    by_name = (at for at, (_, call) in enumerate(waiting) if call["function"]["name"] == result.get("name"))
    return next(by_id, next(by_name, 0))


def _fitted_call(call: dict[str, Any], place: str, style: CallStyle) -> dict[str, Any]:
    function, call_id = call["function"], call.get("id")
    if not call_id or (style.wants_short_ids and not _SHORT_ID.fullmatch(call_id)):
        call_id = xxhash.xxh3_64_hexdigest(f"{place} {json.dumps(call)}".encode())[:9]
    arguments = function["arguments"] if style.wants_text else decoded(function["arguments"])
    return {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _in_order_of_calls(messages: Iterable[Message]) -> Iterator[Message]:
    """The messages, with results in the order of their calls. Most templates print no ids to tell them apart by."""
    ids: list[Any] = []

    def place_of_call(result: Message) -> int:
        return ids.index(result["tool_call_id"]) if result.get("tool_call_id") in ids else len(ids)

    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            yield from sorted(group, key=place_of_call)
        else:
            others = list(group)
            ids = [call["id"] for message in others for call in message.get("tool_calls", ())]
            yield from others


def _one_by_one(messages: list[Message]) -> Iterator[Message]:
    """The messages, where each of parallel calls is a reply of its own, which its result follows."""
    moved: set[int] = set()
    for at, message in enumerate(messages):
        if len(calls := message.get("tool_calls", ())) < 2:
            if at not in moved:
                yield message
            continue
        end = next((each for each in range(at + 1, len(messages)) if messages[each]["role"] != "tool"), len(messages))
        bare = {name: value for name, value in message.items() if name not in THOUGHT_KEYS} | {"content": ""}
        for number, call in enumerate(calls):
            yield (bare if number else message) | {"tool_calls": [call]}
            results = (each for each in range(at + 1, end) if messages[each].get("tool_call_id") == call["id"])
            if (result := next((each for each in results if each not in moved), None)) is not None:
                moved.add(result)
                yield messages[result]


@lru_cache(maxsize=8)
def _on_day(template: str, day: date) -> str:
    """The template with that day written into it. transformers takes no other clock than the machine's."""
    return _ASKS_FOR_DATE.sub(lambda call: f"{call[1]}{day.strftime(call['format'])}{call[1]}", template)
