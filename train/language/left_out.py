"""Finds the messages and fields of a chat that its template leaves out of the text."""

from collections.abc import Iterator
from typing import Any

from spotfit.inputs.remarks import Remark
from train.data.texts.chat_messages import THOUGHT_KEYS, Message, split_thought
from train.data.texts.text_remarks import printable_name
from train.language.chat_template import ChatTemplate
from train.language.reply_spans import Marks

MOST_SHAPES = 10_000
# These are checked by their marks, or only tell which message is which.
_NOT_FIELDS = frozenset(("role", "content", "tool_calls", "weight", "id", "tool_call_id", *THOUGHT_KEYS))
_OTHER_TEMPLATE = "To keep that, give another template in data.chat_template."
_EARLIER_THOUGHTS = Remark(
    "The chat template leaves out the reasoning of earlier replies, as it will when the model is used",
    "row",
    "To train on it, also give each such chat in a row that ends at that reply.",
)


def _leaves_out(what: str) -> Remark:
    return Remark(f"The chat template leaves out {what}", "row", _OTHER_TEMPLATE)


class LeftOut:
    """Says what a template leaves out of each chat. Chats of one shape lose the same, so only the first is rendered."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self._by_shape: dict[int, list[Remark]] = {}
        self._shows_field: dict[tuple[str, str], bool] = {}
        self._shows_tools: bool | None = None

    def __call__(self, messages: list[Message], tools: Any) -> list[Remark]:
        """The remarks on a chat that `ChatTemplate.fitted` has made, and that the template takes."""
        shape = hash((bool(tools), *map(_shape, messages)))
        if shape not in self._by_shape:
            if len(self._by_shape) >= MOST_SHAPES:
                self._by_shape.clear()
            self._by_shape[shape] = list(dict.fromkeys([*self._texts(messages, tools), *self._fields(messages, tools)]))
        return self._by_shape[shape]

    def _texts(self, messages: list[Message], tools: Any) -> Iterator[Remark]:
        marks = Marks()
        marked = [self._marked(message, at, marks) for at, message in enumerate(messages)]
        if not (text := self.template.tried(marked, tools)):
            return
        _, places = marks.found_in(text)
        last_reply = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
        for at, part in marks.names:
            if part in places.get(at, {}):
                continue
            if part == "thought":
                is_earlier = at < last_reply and self.template.thought_key
                yield _EARLIER_THOUGHTS if is_earlier else _leaves_out("the replies' reasoning")
            elif part != "content":
                yield _leaves_out("some tool calls")
            elif messages[at].get("tool_calls"):
                yield _leaves_out("the text beside a tool call")
            else:
                yield _leaves_out(f"messages of the role `{messages[at]['role']}`")

    def _marked(self, message: Message, at: int, marks: Marks) -> Message:
        message, key = dict(message), self.template.thought_key
        is_reply = message["role"] == "assistant"
        if is_reply and key in message:
            message[key] += marks.new(at, "thought")
        if content := message["content"]:
            inline, content = split_thought(content) if is_reply else ("", content)
            if inline.replace("<think>", "").replace("</think>", "").strip():
                inline = inline.replace("</think>", f"{marks.new(at, 'thought')}</think>")
            message["content"] = inline + content + (marks.new(at, "content") if content.strip() else "")
        if is_reply and message.get("tool_calls"):
            calls = enumerate(message["tool_calls"])
            message["tool_calls"] = [marks.on_call(call, at, f"call {number}") for number, call in calls]
        return message

    def _fields(self, messages: list[Message], tools: Any) -> Iterator[Remark]:
        """A field is left out if the text is the same without it."""
        if tools and self._shows_tools is None:
            self._shows_tools = self.template.tried(messages) != self.template.tried(messages, tools)
        if tools and not self._shows_tools:
            yield _leaves_out("the descriptions in `tools`")
        for role, name in dict.fromkeys((each["role"], name) for each in messages for name in _fields_of(each)):
            if (role, name) not in self._shows_field:
                without = [
                    {key: value for key, value in each.items() if (each["role"], key) != (role, name)}
                    for each in messages
                ]
                texts = {self.template.tried(each, tools) for each in (messages, without)}
                self._shows_field[role, name] = len(texts) > 1
            if not self._shows_field[role, name]:
                yield _leaves_out(f"the field `{printable_name(name)}` of messages of the role `{role}`")


def _fields_of(message: Message) -> list[str]:
    known = _NOT_FIELDS if message["role"] == "assistant" else {"role", "content", "id", "tool_call_id", "weight"}
    return [name for name in message if name not in known and (message["role"], name) != ("tool", "name")]


def _shape(message: Message) -> tuple[Any, ...]:
    content = message["content"]
    return message["role"], *message, bool(content.strip()), "</think>" in content, len(message.get("tool_calls") or ())
