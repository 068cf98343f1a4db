"""Spotfit's commands. They chain, as in `invoke build push train`. Imports wait, so that `--list` is quick."""

from invoke.context import Context
from invoke.tasks import task

from spotfit.chain import count_flag, print_json, request_for

Settings = list[str] | None
RECIPE = {
    "recipe": "The recipe's file, or a shipped recipe's name. Default: spotfit.yaml, else the demo.",
    "set": "key=value, in place of the recipe's. Repeatable.",
}
ON = {"on": "The target: native or local. Default: the recipe's, else local if Docker answers."}
JSON = {"json": "Print one JSON document."}


@task(help={"recipe": "The shipped recipe to start from.", "out": "The file to write."})
def init(_: Context, recipe: str = "sd3-lora", out: str = "spotfit.yaml") -> None:
    """Write a commented recipe to edit."""
    from spotfit.scaffold import write_recipe

    write_recipe(recipe, out)


@task(iterable=["set_"], help=RECIPE | ON | JSON)
def doctor(
    _: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None, json: bool = False
) -> None:
    """Check Docker, the GPU, logins and the recipe, and name the fix for each fault."""
    from spotfit.doctor import examine, report

    report(examine(recipe, set_ or (), on), as_json=json)


@task(
    help=JSON
    | {
        "source": "A folder of pictures, with captions in .txt files beside them.",
        "out": "The folder that receives the shards.",
        "max-side": "Shrink pictures whose longer side has more pixels.",
        "format": "Re-encode as jpg, png or webp.",
        "quality": "Of re-encoded pictures, from 1 to 100. Default: 95.",
        "first-line": "Keep only the first line of each caption.",
        "shard-mb": "A shard's size. Default: 256.",
        "shard-samples": "The most samples in a shard. Default: 10000.",
        "workers": "Default: one for each core.",
    }
)
def pack(
    _: Context,
    source: str | None = None,
    out: str | None = None,
    max_side: str | None = None,
    format_: str | None = None,
    quality: str = "95",
    first_line: bool = False,
    shard_mb: str = "256",
    shard_samples: str = "10000",
    workers: str | None = None,
    json: bool = False,
) -> None:
    """Pack a folder of pictures and captions into WebDataset shards."""
    from spotfit.chain import path_flag
    from spotfit.pack import Conversion, pack

    packed = pack(
        path_flag("source", source),
        path_flag("out", out),
        Conversion(
            count_flag("max-side", max_side) if max_side else None,
            format_ and format_.lower(),
            count_flag("quality", quality),
            first_line,
        ),
        shard_mb=count_flag("shard-mb", shard_mb),
        shard_samples=count_flag("shard-samples", shard_samples),
        workers=count_flag("workers", workers) if workers else None,
    )
    if json:
        print_json(vars(packed))


@task(
    iterable=["set_"],
    help=RECIPE
    | ON
    | JSON
    | {
        "export": "A folder that receives each picture as the model gets it, and samples.jsonl.",
        "sheet": "The contact sheet's file. Default: NAME-inspect.html in the output folder.",
        "speed": "Time one full pass of the training loader.",
        "all": "Read all of large remote data, not a sample of it.",
    },
)
def inspect(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    json: bool = False,
    export: str | None = None,
    sheet: str | None = None,
    speed: bool = False,
    all_: bool = False,
) -> None:
    """Show what training will see."""
    from spotfit.inspection import describe, run_inspection

    findings = run_inspection(
        request_for("inspect", recipe, set_ or (), on), export, sheet, speed=speed, everything=all_
    )
    print_json(findings.model_dump()) if json else print(describe(findings))


@task(iterable=["set_"], help=RECIPE | ON)
def build(_: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None) -> None:
    """Build the image, unless it is up to date."""
    request_for("build", recipe, set_ or (), on).target.build()


@task(iterable=["set_"], help=RECIPE | ON)
def push(_: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None) -> None:
    """Push the image to image.registry, unless it is there."""
    request_for("push", recipe, set_ or (), on).target.push()


@task(iterable=["set_"], help=RECIPE | ON)
def train(_: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None) -> None:
    """Start the run, resume it, or attach to it again."""
    request_for("train", recipe, set_ or (), on).target.run()


@task(
    iterable=["set_"],
    help=RECIPE
    | {
        "step": "A snapshot's step, best or latest.",
        "out": "The folder to write. Default: exports/NAME-step-N.",
        "run": "A run's name or folder, in place of a recipe.",
    },
)
def export(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    step: str = "latest",
    out: str | None = None,
    run: str | None = None,
) -> None:
    """Fetch loadable weights from a snapshot of a running or stopped run."""
    from spotfit.runfolder.export import export_snapshot
    from spotfit.runfolder.finding import find_run

    print(export_snapshot(find_run(run, recipe, set_ or ()), step, out))
