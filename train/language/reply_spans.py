"""Where a chat's replies lie in its text.

The chat is rendered twice: as it is, and with marks in its replies. The marks show where a reply's thought, content and
calls have gone. What the template writes around them, which the model must learn too, is known from made-up chats.
"""

import os
import re
from typing import Any, NamedTuple

from spotfit.errors import BadSample
from train.data.texts.chat_messages import Message, split_thought
from train.data.texts.text_samples import NOT_RENDERED
from train.language.chat_template import (
    ARGUMENT,
    ASKED,
    CALLED,
    QUESTION,
    REPLY,
    RESULT,
    SAID,
    THOUGHT,
    TOOLS,
    ChatTemplate,
    made_up_calls,
)

Span = tuple[int, int]
# No filter, such as `tojson`, `trim` or `upper`, changes a mark.
_MARK = re.compile(r"~\^80417\^(\d+)\^~")
_WORD = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\w+|.", re.DOTALL)


class Marks:
    """Puts numbered marks into texts, and finds them again in what a template makes of those."""

    def __init__(self) -> None:
        self.names: list[tuple[int, str]] = []

    def new(self, message: int, part: str) -> str:
        self.names.append((message, part))
        return f"~^80417^{len(self.names) - 1}^~"

    def before(self, text: str, message: int, part: str) -> str:
        """The text with a mark after any space that it starts with, which a template may trim."""
        rest = text.lstrip()
        return text[: len(text) - len(rest)] + self.new(message, part) + rest

    def on_call(self, call: dict[str, Any], message: int, part: str) -> dict[str, Any]:
        """The call with a mark before its tool's name."""
        return call | {"function": call["function"] | {"name": self.new(message, part) + call["function"]["name"]}}

    def found_in(self, marked: str) -> tuple[str, dict[int, dict[str, int]]]:
        """The text without its marks, and for each message where each of its marks first stood."""
        texts = _MARK.split(marked)
        places: dict[int, dict[str, int]] = {}
        place = 0
        for text, number in zip(texts[::2], map(int, texts[1::2]), strict=False):
            place += len(text)
            if number < len(self.names):
                message, part = self.names[number]
                places.setdefault(message, {}).setdefault(part, place)
        return "".join(texts[::2]), places


class _Leads(NamedTuple):
    """What the model itself writes before each part of a reply, such as `<tool_call>`, in words."""

    content: list[str]
    thought: list[str]
    call: list[str]
    content_beside_call: list[str]


class ReplyFinder:
    """Finds the stretches of a chat's text that are trained on: each reply, through the token that ends it."""

    def __init__(self, template: ChatTemplate, trains_thoughts: bool) -> None:
        self.template, self.trains_thoughts = template, trains_thoughts
        tokenizer = template.tokenizer
        self.eos: str = tokenizer.eos_token
        added = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        self.tokens = tuple(sorted(filter(str.strip, added), key=len, reverse=True))
        key, calls = template.thought_key, made_up_calls(template.calls) if template.calls else None
        self.leads = _Leads(
            self._lead(REPLY, SAID),
            self._lead(REPLY | {key: THOUGHT}, THOUGHT) if key else [],
            self._lead(calls[1], CALLED, TOOLS) if calls else [],
            self._lead(calls[1] | REPLY, SAID, TOOLS) if calls else [],
        )
        _, *self.after_replies = template.tried([QUESTION, REPLY, QUESTION, REPLY]).split(SAID)
        """What follows an earlier reply, and the last."""
        ending = self.after_replies[-1].strip() if self.after_replies else ""
        is_several = ending.startswith(self.tokens) and ending.endswith(self.tokens) and ending not in self.tokens
        if is_several and self.after_replies[0].startswith(ending):  # as Cohere's do, every turn ends with two tokens
            self.tokens = (ending, *self.tokens)
        self.call_ends, self.after_call = self._call_ends(calls) if calls else ([], "")
        """The tokens that may end a reply with calls; and for a template with none, the text that follows one."""

    def _lead(self, reply: Message, word: str, tools: Any = None) -> list[str]:
        """What the template writes between the prompt for a reply and `word`, which is in that reply."""

        def after_question(*replies: Message, asks: bool = False) -> str:
            return self.template.tried([QUESTION, *replies], tools, asks=asks).rpartition(ASKED)[2]

        prompt = after_question(asks=True)
        if prompt == after_question():  # it writes none, so all before a plain reply is taken for the prompt
            prompt = after_question(REPLY).partition(SAID)[0]
        before, found, _ = after_question(reply).partition(word)
        words = _WORD.findall(before if found else "")
        lead = "".join(words[shared(words, _WORD.findall(prompt)) :])
        # An empty thought is the template's own, and training on it would teach the model not to think.
        return _WORD.findall(lead.rpartition("</think>")[2].lstrip() if "</think>" in lead else lead)

    def _call_ends(self, chat: list[Message]) -> tuple[list[str], str]:
        plain = [self._closer(after).strip() for after in self.after_replies]
        ends = list(filter(None, dict.fromkeys([*plain, self.eos])))
        alone, answered = (self.template.tried(each, TOOLS).partition(ARGUMENT)[2] for each in (chat[:2], chat))
        between = answered.partition(RESULT)[0].partition(CALLED)[0]
        if any(end in between for end in ends):
            return ends, ""
        call, after = between[: shared(alone, between)], between[shared(alone, between) :]
        own = next((token for token in self.tokens if call.rstrip().endswith(token)), "")
        # In some templates no turn has an end token, and the model stops by writing the next one's opening.
        if end := own if all(plain) else self._closer(after).strip():
            return [end, *ends], ""
        return [], after

    def __call__(self, messages: list[Message], tools: Any) -> tuple[str, list[Span]]:
        """The text and spans of a chat that `ChatTemplate.fitted` has made. A reply with `weight: 0` has none."""
        marks = Marks()
        replies = {
            at: each for at, each in enumerate(messages) if each["role"] == "assistant" and each.get("weight") != 0
        }
        marked = [self._marked(each, at, marks) if at in replies else each for at, each in enumerate(messages)]
        text = self.template.render(messages, tools)
        unmarked, places = marks.found_in(self.template.render(marked, tools))
        if unmarked != text:
            raise BadSample(NOT_RENDERED) from ValueError("it rewrites the replies, so they cannot be found")
        for at, reply in replies.items():
            if reply.get("tool_calls") and "last call" not in places.get(at, {}):
                raise BadSample(NOT_RENDERED) from ValueError("it leaves out a tool call")
        spans: list[Span] = []
        starts = [min(each.values()) for each in places.values()]
        for at, limit in zip(places, [*starts[1:], None], strict=False):
            text, own = self._spans(text, replies[at], places[at], limit)
            spans += [(max(start, spans[-1][1] if spans else 0), end) for start, end in own]
        if not spans:
            raise BadSample(NOT_RENDERED) from ValueError("it leaves out the replies")
        return text, spans

    def _marked(self, reply: Message, at: int, marks: Marks) -> Message:
        reply, key = dict(reply), self.template.thought_key
        if key in reply and self.trains_thoughts:
            reply[key] = marks.before(reply[key], at, "thought")
        if content := reply["content"]:
            inline, content = split_thought(content)
            if self.trains_thoughts:
                inline = inline.replace("<think>", f"<think>{marks.new(at, 'inline thought')}", 1)
            if core := content.rstrip():
                # Some templates drop all up to a stray </think>, and the first mark with it.
                head, tag, tail = core.rpartition("</think>")
                marked = marks.before(head + tag, at, "start") if tag else ""
                marked += marks.before(tail, at, "content") + marks.new(at, "end")
                content = marked + content[len(core) :]
            elif inline and not reply.get("tool_calls"):
                content += marks.new(at, "content") + marks.new(at, "end")
            reply["content"] = inline + content
        elif not reply.get("tool_calls"):
            reply["content"] = marks.new(at, "content") + marks.new(at, "end")
        if calls := list(reply.get("tool_calls", ())):
            for number, part in ((0, "call"), (-1, "last call")):
                calls[number] = marks.on_call(calls[number], at, part)
            reply["tool_calls"] = calls
        return reply

    def _spans(self, text: str, reply: Message, marks: dict[str, int], limit: int | None) -> tuple[str, list[Span]]:
        """A reply's spans. `limit` is where the next starts. The last reply gets an end token if the text has none."""
        content = split_thought(reply["content"])[1]
        space = list(content[: len(content) - len(content.lstrip())])
        opening = self.leads.content_beside_call if "call" in marks else self.leads.content
        leads = self.leads._asdict() | {"inline thought": [*opening, "<think>"]}
        leads["start"] = leads["content"] = [*opening, *space]
        starts = {part: _back_over(text, place, leads.get(part, [])) for part, place in marks.items()}
        spans, start = [], min(starts.values())
        if "last call" in marks:
            text, end = self._end_of_calls(text, marks["last call"], limit)
            spans.append((start, end))
            if marks.get("end", 0) <= end:
                return text, spans
            start = starts.get("content", marks["end"])  # the template puts the content after the calls' results
        if "end" not in marks:
            return text, []
        trailing = content[len(content.rstrip()) :]
        end = marks["end"] + shared(text[marks["end"] : marks["end"] + len(trailing)], trailing)
        closer = self._closer(text[end : end + 200])
        if not closer and limit is None:
            text, closer = text[:end] + self.eos, self.eos
        return text, [*spans, (start, end + len(closer))]

    def _end_of_calls(self, text: str, start: int, limit: int | None) -> tuple[str, int]:
        found = [(at, end) for end in self.call_ends if (at := text.find(end, start, limit)) >= 0]
        if found:
            at, end = min(found)
            return text, at + len(end)
        if self.after_call and (at := text.find(self.after_call, start, limit)) >= 0:
            return text, at
        if limit is not None:
            raise BadSample(NOT_RENDERED) from ValueError("the end of a tool call cannot be found")
        text = text.rstrip() + (self.call_ends or [self.eos])[0]
        return text, len(text)

    def _closer(self, after: str) -> str:
        """The token that a text starts with, and any space before it."""
        rest = after.lstrip()
        token = next((token for token in self.tokens if rest.startswith(token)), None)
        return after[: len(after) - len(rest)] + token if token else ""


def _back_over(text: str, place: int, words: list[str]) -> int:
    """Where those of the words start that stand just before `place`."""
    for word in reversed(words):
        if not text.endswith(word, 0, place):
            break
        place -= len(word)
    return place


def shared(one: Any, other: Any) -> int:
    """How much two texts or lists have in common at their start."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (these are not paths)
