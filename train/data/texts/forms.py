"""The forms that rows of text come in, such as Alpaca or ShareGPT. Each becomes one of four kinds of example:

- `text`: plain text.
- `prompt` and `completion`.
- `messages`: a chat, perhaps with `tools`, and with `first` if training starts at a later message than the first.
  `chat_messages.py` gives them one form.
- `text` and `labels`, perhaps with `text_pair`, for a classifier. `labelled_forms.py` makes those.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from spotfit.errors import BadSample, SpotfitError, did_you_mean, first_few
from spotfit.inputs.remarks import Remark, Remarks
from spotfit.recipe.filters import parse_filter
from spotfit.recipe.schema import Data
from train.data.formats.fields import folded
from train.data.index import FilteredOut
from train.data.texts.chat_columns import ChatColumns, passages_in
from train.data.texts.chat_messages import (
    NO_TARGET,
    THOUGHT_KEYS,
    Message,
    as_turns,
    is_chat,
    is_trained,
    split_thought,
    text_in,
    to_message,
    turns_in,
    without_thought,
)
from train.data.texts.first_forms import first_example
from train.data.texts.form_columns import (
    ALPACA,
    ANSWER_COLUMNS,
    ANSWERS,
    CHAT_COLUMNS,
    CHATS,
    CHOSEN,
    COMPLETIONS,
    PAIRS,
    PLAIN,
    QUESTION_COLUMNS,
    REJECTED,
    SHAREGPT,
    SYSTEM_COLUMNS,
    TEXTS,
    TOOL_COLUMNS,
    VERDICT_COLUMNS,
)
from train.data.texts.row_fields import NO_FIELDS, Fields, parsed
from train.data.texts.tool_calls import tools_in

Example = dict[str, Any]
SHORTEST_COPY = 20  # characters; a shorter context may be in its question by chance
_READ_AS_BEFORE = Remark(
    "This run goes on reading rows as it began to, where a new run makes other chats of them", "row", topic="change"
)
_VERDICTS = frozenset(("label", "chosen", "rejected", "score", "rating"))
_FOR_PAIRS = "For chosen and rejected replies, set `task: preference`."
_OWN_SYSTEM = Remark("A chat that has a system message keeps it, and does not get data.chat.system", "row")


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

    @classmethod
    @abstractmethod
    def advice_on_unused(cls, columns: Sequence[str]) -> str:
        """What a user can do about columns that hold something, and that no example got."""

    def check_columns(self, file: str, columns: Sequence[str]) -> None:  # noqa: B027 (most forms need no check)
        """Refuses a file, once it is read, in which no row had a column that the recipe names."""


class LanguageForms(Forms):
    """The forms that a language model is trained on."""

    keys_to_name = "data.chat.user and data.chat.assistant, in data.text, or in data.prompt and data.completion"

    def __init__(self, data: Data, as_first_read: bool) -> None:
        later = () if as_first_read else (*QUESTION_COLUMNS, *ANSWER_COLUMNS, "chosen")
        super().__init__(data, as_first_read, [*TEXTS, *CHAT_COLUMNS, *sum(PAIRS, ()), *later])
        self.mapped = ChatColumns(data.chat)
        self.named += self.mapped.columns
        self.known.update(map(folded, self.named))
        self._spoken_for = set(map(folded, self.named))
        """A column that the recipe names has no other meaning, even if it is called `context`."""
        filtered_by = set(map(folded, parse_filter(data.filter).fields)) if data.filter else set()
        self._verdicts = [name for name in VERDICT_COLUMNS if name not in filtered_by | self._spoken_for]
        self._new_forms = LanguageForms(data, as_first_read=False) if as_first_read else None

    @classmethod
    def advice_on_unused(cls, columns: Sequence[str]) -> str:
        advice = "To read other columns, name them in data.chat, in data.text, or in data.prompt and data.completion."
        if _hold_a_pair(columns):
            return f"{_FOR_PAIRS} {advice}"
        if _VERDICTS.intersection(map(folded, columns)):
            return f"Every reply is trained as a good one: leave out bad rows with data.filter. {advice}"
        return advice

    def no_columns(self, file: str, columns: Sequence[str]) -> SpotfitError:
        return SpotfitError(f"{super().no_columns(file, columns)} {self._other_task(columns)}".rstrip())

    def _other_task(self, columns: Sequence[str]) -> str:
        """Names the task that a file with these columns seems meant for, if it is another."""
        return _FOR_PAIRS if _hold_a_pair(columns) else ""

    def check_columns(self, file: str, columns: Sequence[str]) -> None:
        self.mapped.check(file, columns)

    def example(self, fields: Fields) -> tuple[str, Example]:
        if self._new_forms:
            return self._as_first_read(fields, self._new_forms)
        form, example = self._by_columns(fields)
        for name in fields.among(self._verdicts) if form != PLAIN else ():
            if (verdict := text_in(fields.get(name)).strip().casefold()) in ("true", "false"):
                fields.take(name)
                if verdict == "false":
                    raise FilteredOut(f"a bad reply, since its {name} is false")
        return form, example

    def _as_first_read(self, fields: Fields, new_forms: "LanguageForms") -> tuple[str, Example]:
        """The first release's example. What a new run would do otherwise is remarked on."""
        again = Fields(fields.file, [pair for pairs in fields.by_name.values() for pair in pairs])
        form, example = first_example(self.data, fields)
        try:
            is_same = _outline(new_forms.example(again)[1]) == _outline(example)
        except (BadSample, SpotfitError):
            is_same = False
        if not is_same:
            unused = [f"`{name}`" for name in dict.fromkeys(again.used) if name not in fields.used]
            fact = f"This run goes on without {first_few(unused)}, which a new run would use"
            self.remarks.add(Remark(fact, "row", topic="change") if unused else _READ_AS_BEFORE)
        return form, example

    def _by_columns(self, fields: Fields) -> tuple[str, Example]:
        data = self.data
        if "user" in self.mapped or "assistant" in self.mapped:
            return self._answered(fields, None, next(iter(self._usual(fields, ANSWER_COLUMNS)), None))
        if data.prompt:
            prompt = fields.one_of("prompt", data.prompt, ())
            return self.pair(prompt, fields.one_of("completion", data.completion, ()), fields)
        if data.text:
            value = fields.one_of("text", data.text, ())
            turns = turns_in(value)
            return self._conversation(turns, fields) if is_chat(turns) else _plain(value)
        if "chosen" in fields and "rejected" in fields:
            self._refuse_preferences(fields)
        # In a table of mixed forms every row has every column, so one that is filled comes first.
        for is_there in (fields.has, fields.__contains__):
            if name := next(filter(is_there, CHAT_COLUMNS), None):
                return self._conversation(turns_in(fields.take(name)), fields)
            for asked, answered in PAIRS:
                if answered in fields and is_there(asked):
                    if asked == "prompt":
                        return self.pair(fields.take(asked), fields.take(answered), fields)
                    return self._answered(fields, asked, answered)
            if any(map(is_there, TEXTS)):
                return _plain(fields.one_of("text", None, TEXTS))
            questions, answers = (list(filter(is_there, names)) for names in (QUESTION_COLUMNS, ANSWER_COLUMNS))
            if questions and answers:
                return self._answered(fields, questions[0], answers[0])
        raise BadSample(NO_FIELDS)

    def _usual(self, fields: Fields, names: Sequence[str]) -> list[str]:
        """Those of these columns that the row has, and that the recipe gives no other meaning."""
        return [name for name in fields.among(names) if name not in self._spoken_for]

    def _refuse_preferences(self, fields: Fields) -> None:
        """Refuses a pair of replies, unless the row's chat is a copy of the better one, as in UltraFeedback."""
        chosen = fields.get("chosen")
        if fields.has("chosen") and not any(fields.get(name) == chosen for name in fields.among(CHAT_COLUMNS)):
            raise SpotfitError(
                f"{fields.file} has chosen and rejected replies, which `task: causal-lm` does not train on.\n"
                "Set `task: preference`. Or, to train only on the better ones, name their column in data.text if it "
                "holds whole chats, or else in data.completion, beside data.prompt."
            )

    def message(self, turn: dict[str, Any]) -> Message:
        """One turn, in any of its spellings, as a message. A message stays as it is."""
        message = to_message(turn, self.remarks)
        return without_thought(message) if self.data.thinking == "drop" else message

    def question(self, fields: Fields, asked: str | None = None) -> list[Message]:
        """The messages before the row's reply: its history, and its question with any input. `chat` adds the system's.

        The question is that of `data.chat`, or else in the column `asked`, or else in one with a usual name.
        """
        if "user" in self.mapped:
            text = self.mapped.text("user", fields)
            if not text.strip():
                raise BadSample("its question is empty")
        elif asked := asked or next(filter(fields.has, self._usual(fields, (*QUESTION_COLUMNS, "prompt"))), None):
            text = text_in(fields.take(asked)).strip()
            if asked == "instruction":  # what it is about follows it, as in Alpaca and Dolly
                text = _paragraphs(text, text_in(fields.take("input")).strip())
                text = _paragraphs(text, self._context(fields, text))
            else:
                text = _paragraphs(self._context(fields, text), text)
        else:
            raise BadSample(NO_FIELDS)
        return [*self._history(fields), {"role": "user", "content": text}]

    def _context(self, fields: Fields, question: str) -> str:
        """The row's context, unless the question holds it already."""
        context = passages_in(fields.take("context")).strip() if self._usual(fields, ["context"]) else ""
        return "" if _is_copied(context, question) else context

    def _history(self, fields: Fields) -> list[Message]:
        """The row's `history`: messages, or a list of questions with their answers. Anything else there gives none."""
        is_usable = len(fields.by_name.get("history", ())) == 1 and "history" not in self._spoken_for
        turns: Any = parsed(fields.get("history")) if is_usable else None
        if isinstance(turns, list) and all(isinstance(each, list | tuple) and len(each) == 2 for each in turns):
            said = (turn for exchange in turns for turn in zip(("user", "assistant"), exchange, strict=True))
            turns = [{"role": role, "content": content} for role, content in said]
        if not is_chat(turns):
            return []
        try:
            messages = list(map(self.message, turns))
        except BadSample:
            return []
        fields.take("history")
        return messages

    def _answered(self, fields: Fields, asked: str | None, answered: str | None) -> tuple[str, Example]:
        """A question and its answer as a chat."""
        turns = self.question(fields, asked)
        if "assistant" in self.mapped:
            reply = {"role": "assistant", "content": self.mapped.text("assistant", fields)}
        elif answered:
            reply = {"role": "assistant", "content": text_in(fields.take(answered))}
        else:
            raise BadSample(NO_FIELDS)
        if "thinking" not in self.mapped:
            reply |= {name: fields.take(name) for name in self._usual(fields, THOUGHT_KEYS)}
        return ALPACA if asked == "instruction" else ANSWERS, self.chat([*turns, reply], fields)

    def pair(self, prompt: Any, completion: Any, fields: Fields) -> tuple[str, Example]:
        """The form and example of a prompt with its completion.

        They make a chat if either is a list of messages, or if the row has something that only a chat can hold.
        """
        if not is_chat(before := turns_in(prompt)):
            text = text_in(prompt)
            text = _paragraphs(self._context(fields, text), text)
            before = [*self._history(fields), {"role": "user", "content": text}]
            if not (is_chat(completion) or len(before) > 1 or self._needs_chat(fields, text)):
                return COMPLETIONS, self._completed(text, text_in(completion))
            after = completion
        else:
            after = as_turns(completion) or parsed(completion)
        if not is_chat(after):
            after = [{"role": "assistant", "content": text_in(completion)}]
        return CHATS, self.chat([*before, *after], fields, first=len(before))

    def _needs_chat(self, fields: Fields, prompt: str) -> bool:
        if self.mapped.pieces or any(tools_in(fields.get(name)) for name in self._usual(fields, TOOL_COLUMNS)):
            return True
        # An empty system text counts, so that a table's rows all get one form.
        systems = [fields.take(name) for name in self._usual(fields, SYSTEM_COLUMNS)[:1]]
        return any(system is not None and not _is_copied(text_in(system).strip(), prompt) for system in systems)

    def _completed(self, prompt: str, completion: str) -> Example:
        if self.data.thinking != "train":
            thought, completion = split_thought(completion)
            prompt += thought if self.data.thinking == "mask" else ""
        if not completion.strip():
            raise BadSample(f"{NO_TARGET}: the completion is empty")
        return {"prompt": prompt, "completion": completion}

    def _conversation(self, turns: Any, fields: Fields) -> tuple[str, Example]:
        example = self.chat(turns, fields)
        return SHAREGPT if turns[0].get("from") else CHATS, example

    def chat(self, turns: Any, fields: Fields, first: int = 0) -> Example:
        """A chat, with the row's `system` and `tools`. Turns before `first` are not trained on."""
        if not is_chat(turns):
            raise BadSample("its messages are not a list of objects")
        messages = list(map(self.message, turns))
        if not any(map(is_trained, messages[first:])):
            raise BadSample(f"{NO_TARGET}: the assistant never replies")
        if "thinking" in self.mapped:
            last = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
            messages[last] = self.message(messages[last] | {THOUGHT_KEYS[-1]: self.mapped.text("thinking", fields)})
        opening = self._system(fields, messages[0])
        example: Example = {"messages": [*opening, *messages]}
        if first:
            example["first"] = first + len(opening)
        for name in self._usual(fields, TOOL_COLUMNS):
            if tools := tools_in(fields.get(name)):
                fields.take(name)
                example["tools"] = [*example.get("tools", ()), *tools]
        return example

    def _system(self, fields: Fields, opening: Message) -> list[Message]:
        """The system message to put before `opening`, if there is one and `opening` is none."""
        has_own = opening["role"] in ("system", "developer")
        if "system" in self.mapped:
            text = self.mapped.text("system", fields)
            if has_own and text.strip() and text != opening["content"]:
                self.remarks.add(_OWN_SYSTEM)
        elif name := next(filter(fields.has, self._usual(fields, SYSTEM_COLUMNS)), None):
            text = text_in(fields.get(name))
            if not has_own or text == opening["content"] or not text.strip():
                fields.take(name)
        else:
            return []
        return [{"role": "system", "content": text}] if text.strip() and not has_own else []


def _hold_a_pair(columns: Sequence[str]) -> bool:
    there = set(map(folded, columns))
    return not (there.isdisjoint(CHOSEN) or there.isdisjoint(REJECTED))


def _plain(value: Any) -> tuple[str, Example]:
    text = text_in(value)
    if not text.strip():
        raise BadSample(f"{NO_TARGET}: the text is empty")
    return PLAIN, {"text": text}


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _is_copied(text: str, prompt: str) -> bool:
    return len(text) >= SHORTEST_COPY and text in prompt


def _outline(example: Example) -> Any:
    """What an example says and trains, without the details that the encoder puts right in any run."""
    if "messages" not in example:
        return example
    first = example.get("first", 0)
    said = [
        (each["role"], each["content"], at >= first and is_trained(each)) for at, each in enumerate(example["messages"])
    ]
    return said, example.get("tools")
