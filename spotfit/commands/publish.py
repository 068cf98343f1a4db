"""`publish`: a run's model and its card, as one commit to a repository on the Hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spotfit.commands.found_run import find_results
from spotfit.console import confirm, counted, log, size_text, table_text
from spotfit.errors import SpotfitError, did_you_mean, first_few
from spotfit.paths import scratch_folder
from spotfit.publishing.base_model import find_base, named_base
from spotfit.publishing.chosen_model import ChosenModel, choose_model, fetch_files
from spotfit.publishing.cleaned_files import Cleaner
from spotfit.publishing.hub import NAMING_RULE, Files, Hub, Repository, is_hub_id
from spotfit.publishing.model_card import Card
from spotfit.publishing.previews import CHOICES as PREVIEW_CHOICES
from spotfit.publishing.previews import gather_previews
from spotfit.publishing.private_text import PrivateText
from spotfit.publishing.repository_changes import (
    CARD,
    CARD_CHOICES,
    RECORD,
    Existing,
    Record,
    check_visibility,
    digest_of,
)
from spotfit.publishing.usage import usage_of
from spotfit.specs.task_spec import spec_of
from spotfit.storage.temporary import temporary_folder

UNKNOWN_USER = "YOUR-NAME"


@dataclass(frozen=True)
class Wishes:
    """The flags of `publish`. tasks.py says what each means."""

    step: str | None = None
    repo: str | None = None
    public: bool = False
    base: str | None = None
    previews: str | None = None
    card: str | None = None
    leave_out: Sequence[str] = ()
    yes: bool = False
    dry_run: bool = False

    def check(self) -> None:
        for flag, word, choices in (("previews", self.previews, PREVIEW_CHOICES), ("card", self.card, CARD_CHOICES)):
            if word is not None and word not in choices:
                raise SpotfitError(f"--{flag} is {word}.{did_you_mean(word, choices)}\nUse {' or '.join(choices)}.")
        for flag, name in (("repo", self.repo), ("base", self.base and self.base.partition("@")[0])):
            if name is not None and not is_hub_id(name):
                raise SpotfitError(
                    f"--{flag} is {name!r}, which is no name on the Hub.\nWrite OWNER/NAME: {NAMING_RULE}."
                )


def check_before_training(run_name: str, wishes: Wishes) -> None:
    """The checks of `publish` that need no model, for a chain that would otherwise train first."""
    wishes.check()
    scratch_folder().mkdir(parents=True, exist_ok=True)
    with temporary_folder(scratch_folder()) as folder:
        hub = Hub(folder)
        _look_at(hub, _repository_name(wishes.repo or run_name, _user(hub, wishes)), wishes)
        if wishes.base:
            named_base(wishes.base, hub)


def publish(run: str | None, recipe_name: str | None, overrides: Sequence[str], on: str | None, wishes: Wishes) -> None:
    """Prints the repository's address, or for a dry run its files and card. All checks come before any write."""
    wishes.check()
    scratch_folder().mkdir(parents=True, exist_ok=True)
    with temporary_folder(scratch_folder()) as folder:
        hub = Hub(folder / "hub")
        user = _user(hub, wishes)
        found = find_results(run, recipe_name, overrides, on)
        model = choose_model(found.folder(), wishes.step)
        name = _repository_name(wishes.repo or found.name, user)
        repository, existing = _look_at(hub, name, wishes)
        files = _files_to_send(model, name, existing, wishes, hub, folder)
        _tell_of_others(existing, files, model, wishes)
        if wishes.dry_run:
            _show(name, files, existing, wishes)
            return
        if not repository:
            check_visibility(repository := hub.create(name, is_private=not wishes.public), wishes.public)
        _send(hub, repository, files, existing.stale(files), model)
    log.info("Published step %d of %s, as a %s repository.", model.manifest.step, found.name, _visibility(wishes))
    print(hub.address(repository.name))
    if found.remote:
        found.remote.tell_of_leftovers()


def _user(hub: Hub, wishes: Wishes) -> str:
    return UNKNOWN_USER if wishes.dry_run and not hub.has_token else hub.user(must_write=not wishes.dry_run)


def _look_at(hub: Hub, name: str, wishes: Wishes) -> tuple[Repository | None, Existing]:
    """The repository, if it exists, and what it holds. One that may not be written to is refused."""
    if not (repository := hub.repository(name) if hub.has_token else None):
        return None, Existing()
    check_visibility(repository, wishes.public)
    return repository, Existing.read(hub, repository, wishes.card)


def _repository_name(name: str, user: str) -> str:
    if not is_hub_id(name):
        raise SpotfitError(f"The run's name, {name}, cannot be a repository's.\nPass --repo NAME: {NAMING_RULE}.")
    return name if "/" in name else f"{user}/{name}"


def _visibility(wishes: Wishes) -> str:
    return "public" if wishes.public else "private"


def _files_to_send(model: ChosenModel, name: str, existing: Existing, wishes: Wishes, hub: Hub, folder: Path) -> Files:
    """The model's files, its previews and its card, and the record of them all."""
    files, private = fetch_files(model, wishes.leave_out, folder / "fetched"), PrivateText(model)
    base = named_base(wishes.base, hub) if wishes.base else find_base(model, files, hub)
    files = Cleaner(private, base.for_adapters, folder / "cleaned", spec_of(model.recipe).has_own_loop).cleaned(files)
    usage = usage_of(model, files, name, base, private.hidden)
    if usage.is_adapter and not base.is_direct:
        log.warning("This adapter's base is not on the Hub, so only you can load it.\nIf it is, name it with --base.")
    if not base.licence:
        log.warning("The licence of the base model is unknown, so the card names none.")
    record = Record(model=model.manifest.digest, files=sorted(files), card=existing.record.card)
    if existing.keeps_card:
        log.warning("%s is kept, so its scores, previews and code may be those of an earlier model.", CARD)
        record.files += existing.kept_previews()
    else:
        previews = gather_previews(model, wishes.previews or ("prompted" if wishes.public else "all"), folder)
        card = Card(model, name, base, usage, previews, list(files), private.hidden).text().encode()
        (folder / CARD).write_bytes(card)
        files |= previews.files | {CARD: folder / CARD}
        record.files, record.card = [*record.files, *previews.files], digest_of(card)
    (folder / RECORD).write_text(record.model_dump_json(indent=1))
    return files | {RECORD: folder / RECORD}


def _tell_of_others(existing: Existing, files: Files, model: ChosenModel, wishes: Wishes) -> None:
    """Names the repository's files that are not this model's, and asks before any that are not Spotfit's go."""
    if existing.record.model != model.manifest.digest and (others := existing.other_weights(files)):
        log.warning("These weights stay in the repository, and may be an earlier model's: %s.", first_few(others))
    if not_ours := existing.not_ours(files):
        log.warning("This replaces or removes files that `publish` did not put there: %s.", first_few(not_ours, 20))
        confirm("They stay in the repository's history. Go on?", wishes.yes or wishes.dry_run)


def _show(name: str, files: Files, existing: Existing, wishes: Wishes) -> None:
    print(f"The {_visibility(wishes)} repository {name} would get:")
    rows = [[file, size_text(path.stat().st_size)] for file, path in sorted(files.items())]
    print(table_text([*rows, *([file, "removed"] for file in existing.stale(files))]))
    if CARD in files:
        print(f"\n{files[CARD].read_text(encoding='utf-8')}", end="")
    log.info("This was a dry run: nothing was sent.")


def _send(hub: Hub, repository: Repository, files: Files, stale: list[str], model: ChosenModel) -> None:
    def has_landed() -> bool:
        now = hub.repository(repository.name)
        return bool(now and now.commit != repository.commit and hub.read(now, RECORD) == files[RECORD].read_bytes())

    size = size_text(sum(path.stat().st_size for path in files.values()))
    log.info("Sending %s, %s, to %s.", counted(len(files), "file"), size, repository.name)
    if stale:
        log.info("The same commit removes %s.", first_few(stale, 20))
    hub.commit(repository, files, stale, f"Publish step {model.manifest.step} with Spotfit", has_landed)
    # The library passes over the files that the repository's .gitignore names, and does not say so.
    now = hub.repository(repository.name) if ".gitignore" in repository.files else None
    if now and (missing := sorted(files.keys() - now.files)):
        raise SpotfitError(
            f"{repository.name} did not take {first_few(missing)}.\nRemove its .gitignore, and run this again."
        )
