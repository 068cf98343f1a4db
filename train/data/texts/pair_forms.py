"""The forms that preference pairs come in. Each becomes `chosen` and `rejected`, which are examples of `forms.py`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from spotfit.errors import BadSample
from spotfit.recipe.schema import Data
from train.data.formats.fields import folded
from train.data.texts.chat_messages import Message, as_turns, is_chat, text_in
from train.data.texts.form_columns import CHAT_COLUMNS, CHATS, CHOSEN, QUESTION_COLUMNS, REJECTED
from train.data.texts.forms import Example, LanguageForms
from train.data.texts.row_fields import NO_FIELDS, Fields
from train.data.texts.tool_calls import decoded

SAME_REPLIES = "its chosen and rejected replies are the same"
_LAST_WORD = re.compile(r" ?\S{0,100}\Z")


class PairForms(LanguageForms):
    """A prompt with a better and a worse reply. The prompt has a column, or is what both replies start with."""

    keys_to_name = "data.prompt, data.chosen and data.rejected"

    def __init__(self, data: Data, as_first_read: bool) -> None:
        super().__init__(data, as_first_read)
        self.named = [name for name in (data.prompt, data.chosen, data.rejected) if name]
        self.known |= {*CHOSEN, *REJECTED, *map(folded, self.named)}

    def example(self, fields: Fields) -> tuple[str, Example]:
        chosen = _turns_or_text(fields.one_of("chosen", self.data.chosen, CHOSEN))
        rejected = _turns_or_text(fields.one_of("rejected", self.data.rejected, REJECTED))
        if is_chat(chosen) or is_chat(rejected):
            form, sides = CHATS, self._chats(fields, self._turns(chosen), self._turns(rejected))
        else:
            form, sides = self._texts(fields, chosen, rejected)
        if sides[0] == sides[1]:
            raise BadSample(SAME_REPLIES)
        return form, dict(zip(("chosen", "rejected"), sides, strict=True))

    @classmethod
    def advice_on_unused(cls, columns: Sequence[str]) -> str:
        return "To read other columns, name them in data.chat.system, data.chat.user, data.chosen or data.rejected."

    def _other_task(self, columns: Sequence[str]) -> str:
        is_meant = self.named or {*CHOSEN, *REJECTED}.intersection(map(folded, columns))
        return "" if is_meant else "With one reply in a row, use `task: causal-lm`."

    def _turns(self, value: Any, role: str = "assistant") -> list[Message]:
        return [self.message(turn) for turn in (value if is_chat(value) else [{"role": role, "content": value}])]

    def _prompt(self, fields: Fields) -> list[Message] | str | None:
        """The row's prompt: messages, or a text that takes no chat template. None if no column holds one."""
        if self.data.chat.user:
            return self.question(fields)
        if self.data.prompt:
            return _turns_or_text(fields.one_of("prompt", self.data.prompt, ()))
        if fields.has("prompt"):
            return _turns_or_text(fields.take("prompt"))
        if name := next(filter(fields.has, CHAT_COLUMNS), None):
            return _turns_or_text(fields.take(name))
        request = decoded(fields.get("input"))
        if isinstance(request, dict) and "messages" in request:  # OpenAI's, which holds the tools too
            fields.take("input")
            fields.by_name.setdefault("tools", [("input", request.get("tools"))])
            return _turns_or_text(request.get("messages"))
        return self.question(fields) if any(map(fields.has, QUESTION_COLUMNS)) else None

    def _chats(self, fields: Fields, chosen: list[Message], rejected: list[Message]) -> list[Example]:
        """Two lists of messages. If they start with the same question, they hold the prompt themselves."""
        follow_a_prompt = all(side[0]["role"] in ("assistant", "tool") for side in (chosen, rejected))
        prompt = self._prompt(fields) if follow_a_prompt else None
        before = self._turns(prompt, "user") if prompt else []
        # What both start with belongs to the prompt, unless that has a column and the assistant has begun to reply.
        while min(len(chosen), len(rejected)) > 1 and chosen[0] == rejected[0]:
            if prompt and chosen[0]["role"] == "assistant":
                break
            before, chosen, rejected = [*before, chosen[0]], chosen[1:], rejected[1:]
        if follow_a_prompt and not before:
            raise BadSample("it has no prompt" if "prompt" in fields else NO_FIELDS)
        if not before or chosen[0]["role"] != "assistant" or rejected[0]["role"] != "assistant":
            raise BadSample("its chosen and rejected chats differ before the assistant replies")
        if not prompt:
            self._take_copies(fields, before, chosen)
        return [self.chat([*before, *reply], fields, len(before)) for reply in (chosen, rejected)]

    def _take_copies(self, fields: Fields, before: list[Message], chosen: list[Message]) -> None:
        """Counts as used the columns that only repeat what the chats hold, as UltraFeedback's do."""
        questions = [message["content"] for message in before]
        for name in fields.among([folded(self.data.prompt or "prompt"), *CHAT_COLUMNS, *QUESTION_COLUMNS]):
            value = as_turns(fields.get(name)) or fields.get(name)
            if self._turns(value) in (before, before + chosen) if as_turns(value) else value in questions:
                fields.take(name)

    def _texts(self, fields: Fields, chosen: str, rejected: str) -> tuple[str, list[Example]]:
        prompt = self._prompt(fields)
        if isinstance(prompt, list):
            return CHATS, [self.chat([*prompt, *self._turns(each)], fields, len(prompt)) for each in (chosen, rejected)]
        if not prompt:
            prompt = _LAST_WORD.sub("", os.path.commonprefix([chosen, rejected]))  # noqa: RUF071 (these are no paths)
            if not prompt.strip() and chosen != rejected:
                raise BadSample("it has no prompt" if "prompt" in fields else NO_FIELDS)
            chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
        (form, better), (_, worse) = (self.pair(prompt, reply, fields) for reply in (chosen, rejected))
        return form, [better, worse]


def _turns_or_text(cell: Any) -> Any:
    """A cell as a list of turns, if it holds one or several, and else as text."""
    if turns := as_turns(cell):
        return turns
    if cell and isinstance(cell, list):
        raise BadSample("its prompt or a reply is a list of something other than messages")
    return text_in(cell)
