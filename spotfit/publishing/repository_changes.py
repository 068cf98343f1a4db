"""What a publish may do to a repository that exists: whom it shows the model to, and what it replaces."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel, ValidationError

from spotfit.errors import SpotfitError
from spotfit.publishing.chosen_model import WEIGHTS
from spotfit.publishing.hub import Hub, Repository
from spotfit.publishing.previews import FOLDER as PREVIEWS

CARD = "README.md"
RECORD = ".spotfit-published.json"
CARD_CHOICES = ("keep", "replace")
# The files that transformers, peft and diffusers look for. One that is left over can win over the new model's.
_READ_BY_LOADERS = re.compile(
    r"(adapter_model|model|pytorch_model|diffusion_pytorch_model|pytorch_lora_weights)([.-].*)?\.(safetensors|bin)"
    r"(\.index.*\.json)?|((adapter|generation|tokenizer|(video_)?preprocessor|processor)_)?config\.json"
    r"|(model_index|tokenizer|special_tokens_map|added_tokens|vocab|chat_template)\.json"
    r"|tokenizer\.model|vocab\.txt|merges\.txt|chat_template\.jinja"
)


class Record(BaseModel):
    """What the last publish put into a repository. It is kept there, so that any machine can tell those files."""

    model: str = ""
    """The digest of the model's manifest."""
    files: list[str] = []
    card: str = ""
    """The digest of the last card that was written."""


def digest_of(card: bytes) -> str:
    return hashlib.sha256(card).hexdigest()


def check_visibility(repository: Repository, wants_public: bool) -> None:
    """Refuses to show a model to others than the user means. `publish` never changes who can see a repository."""
    if not (repository.is_private or wants_public):
        raise SpotfitError(
            f"{repository.name} is public, so anyone could download this model.\n"
            "Pass --public if that is what you want, or name another --repo."
        )
    if repository.is_private and wants_public:
        raise SpotfitError(
            f"{repository.name} is private. Making it public would show its history too, with any earlier previews.\n"
            "Name a new --repo, or make it public in its settings on the Hub."
        )


@dataclass(frozen=True)
class Existing:
    """What a repository holds before a publish."""

    files: frozenset[str] = frozenset()
    record: Record = field(default_factory=Record)
    keeps_card: bool = False

    @classmethod
    def read(cls, hub: Hub, repository: Repository, card_choice: str | None) -> Self:
        """Refuses a card that someone has written or edited, unless the user has said what becomes of it."""
        try:
            record = Record.model_validate_json(hub.read(repository, RECORD) or b"{}")
        except ValidationError:  # then no file counts as Spotfit's, and none goes without a question
            record = Record()
        card = hub.read(repository, CARD)
        if card and digest_of(card) != record.card and not card_choice:
            raise SpotfitError(
                f"{repository.name} has a {CARD} that was written or edited by hand.\n"
                "Pass --card keep, or --card replace: it then stays only in the repository's history."
            )
        return cls(repository.files, record, keeps_card=bool(card) and card_choice == "keep")

    def kept_previews(self) -> list[str]:
        """The pictures that a card which is kept may show."""
        is_ours = self.files.intersection(self.record.files if self.keeps_card else ())
        return sorted(name for name in is_ours if name.startswith(f"{PREVIEWS}/"))

    def stale(self, new: Collection[str]) -> list[str]:
        """The files to remove: the rest of the last publish, and any that a library would load beside the new ones."""
        folders = {"", *(name.rpartition("/")[0] for name in new)}
        parts = ((name, *name.rpartition("/")[::2]) for name in self.files)
        shadowing = {name for name, folder, file in parts if folder in folders and _READ_BY_LOADERS.fullmatch(file)}
        earlier = self.files.intersection(self.record.files).difference(self.kept_previews())
        return sorted((shadowing | earlier).difference(new))

    def not_ours(self, new: Collection[str]) -> list[str]:
        """The files that would be replaced or removed, though no publish put them there."""
        return sorted(self.files.intersection([*new, *self.stale(new)]).difference(self.record.files, [CARD, RECORD]))

    def other_weights(self, new: Collection[str]) -> list[str]:
        """The weights that stay and are not the new model's, such as a GGUF file that was made from an earlier one."""
        return sorted(filter(WEIGHTS.fullmatch, self.files.difference(new, self.stale(new))))
