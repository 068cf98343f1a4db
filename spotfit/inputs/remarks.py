"""What a reader has to say about the user's data: counted as it reads, and told once for each source."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from spotfit.console import counted

Topic = Literal["warning", "origin", "change", "count"]
MOST_EXAMPLES = 5
LONGEST_EXAMPLE = 120
MOST_REMARKS = 200  # a remark may name a column, and data can have any number of those
_TOO_MANY = "There is more to say than fits here"


class Remark(NamedTuple):
    """One thing to say, however many files or rows it is true of."""

    fact: str
    """A sentence without its full stop, such as `Masks are not trained as photos`."""
    noun: str = ""
    """What is counted, such as `file`. Without one, no number is shown."""
    advice: str = ""
    """Whole sentences on what the user can do."""
    topic: Topic = "warning"
    """Who is told:

    - `warning`: something was guessed, ignored or left out.
    - `origin`: where captions or texts come from. The `fact` is then a phrase, such as `caption files`.
    - `change`: the first release read this otherwise. Only a run that began with that release is told.
    - `count`: nobody. It serves for conclusions about a whole source.
    """


class Remarks:
    """How often each remark was true, with its first few examples. Its size does not grow with the data."""

    def __init__(self) -> None:
        self._counts: dict[Remark, int] = {}
        self._examples: dict[Remark, list[str]] = {}

    def add(self, remark: Remark, example: str = "", count: int = 1) -> None:
        """Counts a remark. The example is the name of a file, a sample or a column."""
        if remark not in self._counts:
            if len(self._counts) >= MOST_REMARKS and remark.topic == "warning":
                remark = Remark(_TOO_MANY, "remark")
            self._counts.setdefault(remark, 0)
            self._examples.setdefault(remark, [])
        self._counts[remark] += count
        examples = self._examples[remark]
        if example and len(examples) < MOST_EXAMPLES and (shown := _shown(example)) not in examples:
            examples.append(shown)

    def update(self, other: "Remarks") -> None:
        """Adds all of another's counts and examples."""
        for remark, count in other._counts.items():
            self.add(remark, count=count)
            for example in other._examples[remark]:
                self.add(remark, example, count=0)

    def discard(self, remark: Remark) -> None:
        self._counts.pop(remark, None)
        self._examples.pop(remark, None)

    def count(self, remark: Remark) -> int:
        return self._counts.get(remark, 0)

    def examples(self, remark: Remark) -> list[str]:
        return self._examples.get(remark, [])

    def __iter__(self) -> Iterator[Remark]:
        return iter(list(self._counts))

    def about(self, topic: Topic) -> Iterator[Remark]:
        return (remark for remark in self if remark.topic == topic)

    def sentence(self, remark: Remark) -> str:
        """The remark in words, as in `Masks are not trained as photos (2 files: a-mask.png, b-mask.png).`"""
        count, examples = self.count(remark), self.examples(remark)
        details = ", ".join(examples)
        if remark.noun:
            lead_in = ": " if len(examples) >= count else ", such as "
            details = counted(count, remark.noun) + (lead_in + details if examples else "")
        return (
            f"{remark.fact} ({details}). {remark.advice}".strip()
            if details
            else f"{remark.fact}. {remark.advice}".strip()
        )

    def sentences(self, topic: Topic = "warning") -> list[str]:
        return [self.sentence(remark) for remark in self.about(topic)]

    def to_json(self) -> list[Any]:
        return [[remark, count, self._examples[remark]] for remark, count in self._counts.items()]

    @classmethod
    def from_json(cls, entries: list[Any]) -> Self:
        remarks = cls()
        for parts, count, examples in entries:
            remarks._counts[Remark(*parts)] = count
            remarks._examples[Remark(*parts)] = examples
        return remarks


def _shown(example: str) -> str:
    """The user's text, short and on one line, with nothing that a terminal would act on."""
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in example[: LONGEST_EXAMPLE + 1])
    return text if len(text) <= LONGEST_EXAMPLE else f"{text[:LONGEST_EXAMPLE]}…"
