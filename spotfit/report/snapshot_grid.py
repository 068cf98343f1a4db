"""Every snapshot's previews as a grid: a row for each step, and in it a cell for each prompt and run."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from spotfit.masking import masked
from spotfit.report.history import History
from spotfit.report.picture_budget import Picture
from spotfit.report.preview_files import Evaluation, PreviewFile, Reply
from spotfit.runfolder.snapshot_choice import best_step, better_elsewhere, held_out_loss
from spotfit.specs.task_spec import spec_of

MOST_ACROSS = 4


class Column(NamedTuple):
    """A prompt. Previews are matched by its text, since its number may differ between starts and between runs."""

    prompt: str
    repeat: int
    """Above 0 for a prompt that is listed again, to be drawn from another seed."""


class Snapshot(NamedTuple):
    """One run at one step."""

    run: int
    name: str
    step: int
    loss: float | None
    """On the held-out data."""
    is_best: bool
    has_previews: bool
    command: str | None
    """That which exports it. None if the run's folder has no snapshot of this step."""


@dataclass(eq=False)
class Cell:
    """What one run made of one prompt at one step: a picture, a reply, or words on why there is neither."""

    snapshot: Snapshot
    id: str
    file: str = ""
    picture: Picture | None = None
    reply: Reply | None = None
    lack: str = "No preview at this step."
    is_prompt_sure: bool = True
    earlier: "Cell | None" = None
    later: "Cell | None" = None
    """With `earlier`, the nearest pictures of the same run and prompt."""


class Row(NamedTuple):
    step: int
    snapshots: list[Snapshot]
    """One for each run."""
    prompts: list[tuple[str, list[Cell]]]
    """Each prompt's text, with a cell for each run. Empty if no run has a preview at this step."""


class Grid(NamedTuple):
    rows: list[Row]
    across: int
    """How many prompts stand in a line on a wide screen."""
    notes: list[str]


class _Placed(NamedTuple):
    file: PreviewFile
    content: Picture | Reply | str
    is_prompt_sure: bool


def snapshot_grid(runs: Sequence[History]) -> Grid:
    placed = [_placed(run) for run in runs]
    columns = list(dict.fromkeys(column for previews in placed for _, column in previews))
    previewed = {step for previews in placed for step, _ in previews}
    steps = sorted(previewed.union(*(run.snapshots for run in runs)))
    snapshots = [_snapshots(number, runs, steps) for number in range(len(runs))]
    rows = []
    for step in steps:
        row = Row(step, [each[step] for each in snapshots], [])
        for number, column in enumerate(columns if step in previewed else ()):
            cells = [_cell(each, number, placed[each.run].get((step, column))) for each in row.snapshots]
            row.prompts.append((column.prompt, cells))
        rows.append(row)
    _link_neighbours(rows)
    lines = math.ceil(len(columns) / max(1, MOST_ACROSS // len(runs)))
    return Grid(rows, math.ceil(len(columns) / (lines or 1)), _notes(runs, placed))


def _placed(run: History) -> dict[tuple[int, Column], _Placed]:
    """A run's previews, by their steps and columns."""
    contents, placed = run.previews.contents, {}
    recorded = {
        file.number: each.prompt
        for file, each in contents.items()
        if isinstance(each, Picture | Reply) and each.prompt is not None
    }
    # Earlier releases kept no prompt with a picture, and recipe.yaml has only those of the last start.
    listed = run.recipe.preview.prompts or run.frozen.preview_prompts
    has_one_start = run.status.attempt <= 1 and len(run.starts) == 1
    for step, group in groupby(contents, key=lambda file: file.step):
        files, repeats = list(group), Counter[str]()
        may_be_listed = not recorded and files[-1].number < len(listed)
        for file in files:
            if isinstance(content := contents[file], Evaluation):
                continue
            prompt, is_sure = None if isinstance(content, str) else content.prompt, True
            if isinstance(content, str):  # only words are shown, so any likely place will do
                prompt = recorded.get(file.number)
            if prompt is None and may_be_listed:
                prompt, is_sure = listed[file.number], has_one_start or isinstance(content, str)
            prompt = f"Prompt {file.number + 1}, whose text was not recorded" if prompt is None else masked(prompt)
            placed[step, Column(prompt, repeats[prompt])] = _Placed(file, content, is_sure)
            repeats[prompt] += 1
    return placed


def _snapshots(number: int, runs: Sequence[History], steps: list[int]) -> dict[int, Snapshot]:
    """The run of that number at each of the steps."""
    run, snapshots = runs[number], {}
    names = [each.recipe.name for each in runs]
    name = names[number] if names.count(names[number]) == 1 else run.reference
    logged, best = dict(run.series("eval_loss")), best_step(run.snapshots.values())
    if better_elsewhere(run.snapshots, run.steps):
        best = None
    for step in steps:
        loss, command = logged.get(step), None
        if manifest := run.snapshots.get(step):
            loss, command = held_out_loss(manifest), f"spotfit export --run {shlex.quote(run.reference)} --step {step}"
        snapshots[step] = Snapshot(number, name, step, loss, step == best, step in run.previews.steps, command)
    return snapshots


def _cell(snapshot: Snapshot, column: int, placed: _Placed | None) -> Cell:
    cell = Cell(snapshot, f"r{snapshot.run}-s{snapshot.step}-p{column}")
    if placed:
        cell.file, cell.is_prompt_sure = f"samples/{placed.file.name}", placed.is_prompt_sure
        if isinstance(placed.content, Picture):
            cell.picture = placed.content
        elif isinstance(placed.content, Reply):
            cell.reply = placed.content
        else:
            cell.lack = f"{cell.file} {placed.content}."
    return cell


def _link_neighbours(rows: list[Row]) -> None:
    lines = ([cell for _, cells in row.prompts for cell in cells] for row in rows if row.prompts)
    for through_the_steps in zip(*lines, strict=True):
        for earlier, later in pairwise(cell for cell in through_the_steps if cell.picture):
            earlier.later, later.earlier = later, earlier


def _notes(runs: Sequence[History], placed: list[dict[tuple[int, Column], _Placed]]) -> list[str]:
    notes = []
    for run, previews in zip(runs, placed, strict=True):
        name = f"{run.recipe.name}: " if len(runs) > 1 else ""
        is_scored = run.recipe.data.validation or run.recipe.data.holdout
        if not is_scored and len(run.snapshots) > 1 and not spec_of(run.recipe).has_own_loop:
            notes.append(
                f"{name}Nothing was held out, so no snapshot is marked as the best: the training loss is mostly noise. "
                "Choose by the previews. In a new run, data.holdout has each snapshot scored."
            )
        if not all(each.is_prompt_sure for each in previews.values()):
            notes.append(
                f"{name}An earlier release drew these pictures, over several starts, and did not record their prompts. "
                "They stand under those of the last start, which is right unless preview.prompts was changed."
            )
    return notes
