"""`inspect`: has the trainer read the data as training would, and puts its findings into words."""

import json
from collections.abc import Sequence
from pathlib import Path

from spotfit.commands.chain import request_for
from spotfit.commands.flags import print_json
from spotfit.commands.request import Request
from spotfit.console import counted
from spotfit.errors import SpotfitError, first_few
from spotfit.paths import cache_folder
from spotfit.runfolder.findings import Findings, Texts
from spotfit.runfolder.job import Inspection
from spotfit.specs.task_spec import spec_of
from spotfit.storage.locations import scheme_of
from spotfit.storage.temporary import temporary_folder

BAR_WIDTH = 40
EXAMPLE_LENGTH = 2000
LABELS_SHOWN = 30


def show_inspection(
    recipe_name: str | None,
    overrides: Sequence[str],
    on: str | None,
    *,
    export: str | None,
    sheet: str | None,
    speed: bool,
    everything: bool,
    as_json: bool,
) -> None:
    request = request_for("inspect", recipe_name, overrides, on)
    findings = run_inspection(request, export, sheet, speed=speed, everything=everything)
    if as_json:
        print_json(findings.model_dump())
    else:
        print(describe(findings))


def run_inspection(
    request: Request, export: str | None, sheet: str | None, *, speed: bool, everything: bool
) -> Findings:
    """Runs the inspection on this machine. `export` is a folder for the samples, and `sheet` the HTML file."""
    recipe = request.recipes[0]
    if spec_of(recipe).has_own_loop:
        raise SpotfitError(
            f"`task: {recipe.task}` reads its own data, so there is nothing to inspect.\nRun `spotfit doctor`."
        )
    beside_runs = Path("." if scheme_of(recipe.output) else recipe.output, f"{recipe.name}-inspect.html")
    folder = Path(export).expanduser().absolute() if export else None
    if folder and folder.is_dir() and any(folder.iterdir()) and not (folder / "samples.jsonl").exists():
        raise SpotfitError(f"--export: {folder} already holds other files.\nName an empty or new folder.")
    with temporary_folder(cache_folder()) as exchange:
        inspection = Inspection(
            result=f"{exchange}/findings.json",
            sheet=str(Path(sheet or beside_runs).expanduser().absolute()),
            export=str(folder) if folder else None,
            speed=speed,
            everything=everything,
        )
        request.inspector().run(inspection)
        return Findings.model_validate(json.loads(Path(inspection.result).read_bytes()))


def describe(found: Findings) -> str:
    """The findings, as `inspect` prints them."""
    lines = [f"{counted(found.samples, 'sample')} in {counted(found.shards, 'shard')}, {found.usable:,} usable."]
    if found.estimated:
        lines.append(f"These figures are estimates, from {counted(found.shards_read, 'shard')}. --all reads every one.")
    lines += [f"  {source}" for source in found.sources]
    lines += _skip_lines(found)
    if found.text:
        lines += _text_lines(found.text)
    lines += _picture_lines(found)
    if found.samples_per_second is not None:
        lines.append(f"The loader gives {found.samples_per_second:,.1f} samples a second.")
    return "\n".join([*lines, f"Contact sheet: {found.sheet}"])


def _skip_lines(found: Findings) -> list[str]:
    lines = []
    for reason, count in found.skipped_by_reason.items():
        skips = found.skipped_for(reason)
        # A row of text is known by its number, which means nothing without its file.
        keys = [f"{Path(skip['shard']).name}, {skip['key']}" if found.text else skip["key"] for skip in skips]
        lines.append(f"  Skipped {count:,} × {reason}: {first_few(keys)}")
    return lines


def _picture_lines(found: Findings) -> list[str]:
    lines = []
    if found.buckets:
        tallest = max(found.buckets.values())
        lines.append("Buckets:")
        lines += [
            f"  {size:>9} {count:>9,} {'#' * max(1, BAR_WIDTH * count // tallest)}"
            for size, count in found.buckets.items()
        ]
        lines.append(
            f"Cropping loses {found.crop_loss:.1%} of a picture on average, {found.worst_crop_loss:.0%} at most."
        )
    if found.scaled_up:
        lines.append(
            f"{counted(found.scaled_up, 'picture is', 'pictures are')} smaller than the bucket, and scaled up."
        )
    for count, what in (
        (found.regularisation, "for regularisation, without the trigger"),
        (found.masked, "masked"),
        (found.held_out, "held out for validation"),
    ):
        if count:
            lines.append(f"{counted(count, 'usable picture is', 'usable pictures are')} {what}.")
    for encoder, cut in (found.captions_cut or {}).items():
        examples = f": {first_few(cut.first_keys)}" if cut.captions else "."
        lines.append(f"{encoder} cuts {counted(cut.captions, 'caption')} at {cut.tokens} tokens{examples}")
    if table := found.table:
        line = f"The table has {counted(table.rows, 'row')}. Samples with no row: {table.samples_without_row:,}."
        if table.rows_without_sample is not None:
            examples = (
                f", such as {', '.join(table.first_rows_without_sample[:5])}" if table.rows_without_sample else ""
            )
            line += f" Rows with no sample: {table.rows_without_sample:,}{examples}."
        lines.append(line)
    return lines


def _text_lines(text: Texts) -> list[str]:
    unit = "sample" if text.split else "row"
    lengths = ", ".join(f"{name} {length:,}" for name, length in text.lengths.items())
    trained = f", {text.target_tokens:,} of them trained on" if text.target_tokens else ""
    lines = [f"{counted(text.tokens, 'token')}{trained}. Tokens in a {unit}: {lengths or 'none'}."]
    if text.split:
        pieces = f"{counted(text.pieces, 'sample')} of at most {text.max_length:,} tokens"
        lines.append(f"{counted(text.split, 'long row is', 'long rows are')} split into {pieces}.")
    if text.cut or not text.split:
        examples = f": {first_few(text.first_cut)}" if text.cut else "."
        lines.append(f"{counted(text.cut, 'row is', 'rows are')} cut at {text.max_length:,} tokens{examples}")
    if text.held_out:
        lines.append(f"{counted(text.held_out, f'usable {unit} is', f'usable {unit}s are')} held out for validation.")
    if text.labels:
        labels = (f"{label} ({count:,})" for label, count in text.labels.items())
        lines.append(f"Labels: {first_few(labels, LABELS_SHOWN)}")
    if text.example:
        shown = "".join(f"[[{piece}]]" if is_target else piece for piece, is_target in text.example)[:EXAMPLE_LENGTH]
        lines.append(f"The first {unit}, with [[what is trained on]]:" if text.target_tokens else "The first row:")
        lines += ["  " + "".join(filter(str.isprintable, line)) for line in shown.splitlines()]
    return lines
