"""The forms that rows of text come in, such as Alpaca or ShareGPT. Each becomes one of four kinds of example:

- `text`: plain text.
- `prompt` and `completion`.
- `messages`: a chat, perhaps with `tools`, and with `first` if training starts at a later message than the first.
- `text` and `labels`, perhaps with `text_pair`, for a classifier. `labelled_forms.py` makes those.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.recipe.schema import Data
from train.data.formats.fields import as_text, folded
from train.data.texts.row_fields import NO_FIELDS, Fields, parsed

Example = dict[str, Any]
Message = dict[str, Any]
NO_TARGET = "no target"
# The forms, as users are told of them.
CHATS, SHAREGPT, ALPACA, ANSWERS = "chats", "ShareGPT chats", "Alpaca rows", "questions and answers"
COMPLETIONS, PLAIN = "prompts and completions", "plain text"
CHAT_FORMS = (CHATS, SHAREGPT, ALPACA, ANSWERS)
# The usual names of columns.
TEXTS = ("text", "sentence", "content", "review", "message", "body", "comment", "comment_text", "tweet", "document")
QUESTION_COLUMNS = ("instruction", "question", "input")
CHAT_COLUMNS = ("messages", "conversations", "conversation")
_QUESTIONS = (("instruction", "output"), ("instruction", "response"), ("question", "answer"), ("input", "output"))
_PAIRS = (("prompt", "completion"), ("prompt", "response"))
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant"),
    "human": "user",
    "observation": "tool",
}
_HISTORY_LEFT_OUT = Remark(
    "This run goes on without `history`, which a new run trains as earlier turns", "row", topic="change"
)


class Forms(ABC):
    """Recognises the form of each row of one file by its columns, and makes its example."""

    keys_to_name: str
    """The recipe's keys for columns that have no usual name."""

    def __init__(self, data: Data, as_first_read: bool, usual: Sequence[str]) -> None:
        self.data = data
        self.as_first_read = as_first_read
        self.remarks = Remarks()
        self.named = [name for name in (data.text, data.text_pair, data.label, data.prompt, data.completion) if name]
        """The columns that the recipe names."""
        self.known = {*usual, *map(folded, self.named)}
        """Every name that marks a line as the header."""

    def is_header(self, cells: Sequence[str]) -> bool:
        return not self.known.isdisjoint(map(folded, cells))

    @abstractmethod
    def example(self, fields: Fields) -> tuple[str, Example]:
        """The row's form and its example. It raises `BadSample` for a row that makes none."""

    def no_columns(self, file: str, columns: Sequence[str]) -> SpotfitError:
        """The error for a file with these columns, none of which fit a form."""
        there = set(map(folded, columns))
        missing = next((name for name in self.named if folded(name) not in there), None)
        problem = f"has no column {missing}.{did_you_mean(missing, columns)}" if missing else "lacks the usual columns."
        listed = first_few((column[:40] for column in columns), 12)
        return SpotfitError(f"{file} {problem} It has {listed}.\nName them in {self.keys_to_name}, under a header row.")


class LanguageForms(Forms):
    """The forms that a language model is trained on."""

    keys_to_name = "data.text, or data.prompt and data.completion"

    def __init__(self, data: Data, as_first_read: bool) -> None:
        paired = [name for pair in _QUESTIONS + _PAIRS for name in pair]
        super().__init__(data, as_first_read, [*TEXTS, *CHAT_COLUMNS, *paired])

    def example(self, fields: Fields) -> tuple[str, Example]:
        data = self.data
        if data.prompt:
            prompt = fields.one_of("prompt", data.prompt, ())
            return self.pair(prompt, fields.one_of("completion", data.completion, ()), fields)
        if data.text:
            value = fields.one_of("text", data.text, ())
            turns = parsed(value)
            return self._conversation(turns, fields) if is_chat(turns) else _plain(value)
        # In a table of mixed forms every row has every column, so one that is filled comes first.
        for is_there in (fields.has, fields.__contains__):
            if name := next(filter(is_there, CHAT_COLUMNS), None):
                return self._conversation(parsed(fields.take(name)), fields)
            for asked, answered in _QUESTIONS + _PAIRS:
                if answered in fields and is_there(asked):
                    if asked == "prompt":
                        return self.pair(fields.take(asked), fields.take(answered), fields)
                    turns = [*self.question(fields, asked), {"role": "assistant", "content": fields.take(answered)}]
                    return ALPACA if asked == "instruction" else ANSWERS, self.chat(turns, fields)
            if any(map(is_there, TEXTS)):
                return _plain(fields.one_of("text", None, TEXTS))
        raise BadSample(NO_FIELDS)

    def message(self, turn: dict[str, Any]) -> Message:
        """One turn, in any of its spellings, as a message. A message stays as it is."""
        return _message(turn)

    def question(self, fields: Fields, asked: str | None = None) -> list[Message]:
        """The messages before the row's reply: its history, and its question with any input. `chat` adds the system's.

        The question is that of `data.chat`, or else in the column `asked`, or else in one with a usual name.
        """
        asked = asked or next(filter(fields.has, QUESTION_COLUMNS), None)
        if not asked:
            raise BadSample(NO_FIELDS)
        parts = [fields.take(asked)]
        if asked == "instruction":
            parts.append(fields.take("input") or fields.take("context"))
        texts = ((as_text(part) or "").strip() for part in parts)
        question = {"role": "user", "content": "\n\n".join(text for text in texts if text)}
        earlier = _earlier_turns(fields)
        if earlier and self.as_first_read:
            self.remarks.add(_HISTORY_LEFT_OUT)
            return [question]
        if earlier:
            fields.take("history")
        return [*earlier, question]

    def chat(self, turns: Any, fields: Fields, first: int = 0) -> Example:
        """A chat, with the row's `system` and `tools`. Turns before `first` are not trained on."""
        return _chat(turns, fields, first)

    def pair(self, prompt: Any, completion: Any, fields: Fields) -> tuple[str, Example]:
        """The form and example of a prompt with its completion. If either is a list of messages, they make a chat."""
        return _pair(prompt, completion)

    def _conversation(self, turns: Any, fields: Fields) -> tuple[str, Example]:
        example = self.chat(turns, fields)
        return SHAREGPT if "from" in turns[0] else CHATS, example


def _earlier_turns(fields: Fields) -> list[dict[str, Any]]:
    """The messages in Alpaca's `history`, a list of questions with their answers. Anything else there gives none."""
    history = parsed(fields.get("history")) if len(fields.by_name.get("history", ())) == 1 else None
    if not isinstance(history, list) or not all(isinstance(each, list | tuple) and len(each) == 2 for each in history):
        return _messages_or_none(history)
    turns = (turn for exchange in history for turn in zip(("user", "assistant"), exchange, strict=True))
    return [{"role": role, "content": as_text(content) or ""} for role, content in turns]


def _messages_or_none(value: Any) -> list[dict[str, Any]]:
    try:
        return list(map(_message, value)) if is_chat(value) else []
    except BadSample:
        return []


def is_chat(value: Any) -> bool:
    """Whether the value is a list of turns. `parsed` makes one of a cell that holds it as text."""
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _plain(value: Any) -> tuple[str, Example]:
    text = as_text(value) or ""
    if not text.strip():
        raise BadSample(f"{NO_TARGET}: the text is empty")
    return PLAIN, {"text": text}


def _pair(prompt: Any, completion: Any) -> tuple[str, Example]:
    """A prompt with its completion. If either is a list of messages, they make a chat."""
    before = parsed(prompt)
    if is_chat(before):
        after = parsed(completion)
        if not is_chat(after):
            after = [{"role": "assistant", "content": completion}]
        return CHATS, _chat([*before, *after], Fields("", []), first=len(before))
    if is_chat(completion):
        return CHATS, _chat([{"role": "user", "content": prompt}, *completion], Fields("", []))
    reply = as_text(completion) or ""
    if not reply.strip():
        raise BadSample(f"{NO_TARGET}: the completion is empty")
    return COMPLETIONS, {"prompt": as_text(prompt) or "", "completion": reply}


def _chat(turns: Any, fields: Fields, first: int = 0) -> Example:
    """A chat, with the row's `system` and `tools`. Messages before `first` are not trained on."""
    if not is_chat(turns):
        raise BadSample("its messages are not a list of objects")
    messages = list(map(_message, turns))
    system = as_text(fields.get("system")) or ""
    if system.strip() and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if system and (not system.strip() or messages[0]["content"] == system):
        fields.take("system")
    if not any(is_trained(message) for message in messages[first:]):
        raise BadSample(f"{NO_TARGET}: the assistant never replies")
    example: Example = {"messages": messages}
    if first:
        example["first"] = first
    tools = parsed(fields.get("tools"))
    if is_chat(tools):  # a list of objects, as messages are
        fields.take("tools")
        example["tools"] = tools
    return example


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    """One turn as `role` and `content`, which ShareGPT calls `from` and `value`. Its other fields are kept."""
    own = {folded(str(name)): value for name, value in turn.items() if value is not None}
    named = own.pop("role", None) or own.pop("from", None)
    content = own.pop("content", None) or own.pop("value", None)
    role = _ROLES.get(folded(str(named)))
    if not role:
        raise BadSample(f"a message has an unknown role: {str(named)[:40]}")
    if is_chat(content):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise BadSample("a message holds something other than text")
        content = "".join(part["text"] for part in content)
    return {"role": role, "content": as_text(content) or "", **own}


def is_trained(message: dict[str, Any]) -> bool:
    """Whether the loss covers this message: a reply of the assistant's that has no `weight: 0`."""
    has_reply = message["content"].strip() or message.get("tool_calls")
    return message["role"] == "assistant" and bool(has_reply) and message.get("weight") not in (0, "0")
