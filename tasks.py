"""Spotfit's commands and their flags. They chain, as in `invoke build push train`.

Each hands its work to `spotfit.commands`, and imports that only when it runs, so that `--list` is quick.
"""

from invoke.context import Context
from invoke.tasks import task

from spotfit.commands.target_names import LAST_TARGETS_TEXT
from spotfit.console import mask_output

mask_output()  # Invoke repeats an argument that it cannot parse, before any task runs

Settings = list[str] | None
# The help of the flags that several tasks share.
RECIPE = {
    "recipe": "The recipe's file, or a shipped recipe's name. Default: spotfit.yaml, else the demo.",
    "set": "key=value, in place of the recipe's. Repeatable.",
}
ON = {
    "on": f"The target: native, local, ssh://user@host (or several, with commas), {LAST_TARGETS_TEXT}. "
    "Default: the recipe's, else local if Docker answers."
}
RUN = RECIPE | ON | {"run": "A run's name or folder, in place of a recipe."}
JSON = {"json": "Print one JSON document."}


@task(
    help={
        "recipe": "The shipped recipe to start from.",
        "out": "The file to write.",
        "github": "Also write a GitHub workflow that starts the run in a cloud.",
        "on": "That workflow's cloud. Default: the recipe's, else azure.",
    }
)
def init(
    _: Context, recipe: str = "sd3-lora", out: str = "spotfit.yaml", github: bool = False, on: str | None = None
) -> None:
    """Write a commented recipe to edit."""
    from spotfit.commands.init import write_recipe, write_workflow

    if github:
        write_workflow(recipe, out, on)
    else:
        write_recipe(recipe, out)


@task(iterable=["set_"], help=RECIPE | ON | JSON)
def doctor(
    _: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None, json: bool = False
) -> None:
    """Check Docker, the GPU, logins and the recipe, and name the fix for each fault."""
    from spotfit.commands.doctor import show_checks

    show_checks(recipe, set_ or (), on, as_json=json)


@task(
    help=JSON
    | {
        "source": "A folder of pictures, with captions in .txt files beside them.",
        "out": "The folder that receives the shards.",
        "max-side": "Shrink pictures whose longer side has more pixels.",
        "format": "Re-encode as jpg, png or webp.",
        "quality": "Of re-encoded pictures, from 1 to 100. Default: 95.",
        "first-line": "Keep only the first line of each caption.",
        "encoding": "Of caption files that are not Unicode, such as gbk. Default: a guess, and a warning.",
        "masks": "A folder of masks that are named like the pictures. Masks among the pictures are always packed.",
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
    encoding: str | None = None,
    masks: str | None = None,
) -> None:
    """Pack a folder of pictures and captions into WebDataset shards."""
    from spotfit.commands.pack import pack_folder

    pack_folder(
        source,
        out,
        max_side=max_side,
        encoding=format_,
        quality=quality,
        first_line=first_line,
        text_encoding=encoding,
        shard_mb=shard_mb,
        shard_samples=shard_samples,
        workers=workers,
        as_json=json,
        masks=masks,
    )


@task(
    iterable=["set_"],
    help=RECIPE
    | ON
    | JSON
    | {
        "export": "A folder that receives each sample as the model gets it: samples.jsonl, and any pictures.",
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
    from spotfit.commands.inspection import show_inspection

    show_inspection(recipe, set_ or (), on, export=export, sheet=sheet, speed=speed, everything=all_, as_json=json)


@task(
    iterable=["set_"],
    help=RECIPE
    | JSON
    | {
        "on": "Rank only this cloud's machines.",
        "params": "A language model's size, as in 7B, in place of a recipe.",
        "method": "full, lora, qlora or head. Default without a recipe: full.",
        "optimizer": "adamw, adamw8bit, adafactor or prodigy.",
        "precision": "bf16, fp16 or fp32; or, as a what-if, fp8 or pure-bf16.",
        "seq-len": "Tokens in a sample. Default without a recipe: 2048.",
        "micro-batch": "Samples on a GPU at once. Default: as many as fit.",
        "checkpointing": "Recompute activations, even where they would fit.",
        "tokens": "The job's length, as in 1B. Default without a recipe: 100M.",
        "gpu": "Only this GPU, as in A100, A100-80, H100 or A10G.",
        "gpus": "Only this many GPUs. Over 8 means several nodes.",
        "machines": "A YAML list of your own machines and rates. Default: machines.yaml, if it is there.",
        "offline": "Contact nothing, and use the bundled prices.",
    },
)
def plan(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    json: bool = False,
    params: str | None = None,
    method: str | None = None,
    optimizer: str | None = None,
    precision: str | None = None,
    seq_len: str | None = None,
    micro_batch: str | None = None,
    checkpointing: bool = False,
    tokens: str | None = None,
    gpu: str | None = None,
    gpus: str | None = None,
    machines: str | None = None,
    offline: bool = False,
) -> None:
    """Show whether a job fits, how long it takes, and where it is cheapest."""
    from spotfit.commands.plan import show_plan

    show_plan(
        recipe,
        set_ or (),
        on,
        as_json=json,
        params=params,
        method=method,
        optimizer=optimizer,
        precision=precision,
        seq_len=seq_len,
        micro_batch=micro_batch,
        checkpointing=checkpointing,
        tokens=tokens,
        gpu=gpu,
        gpus=gpus,
        machines=machines,
        offline=offline,
    )


@task(
    iterable=["set_"],
    help=RECIPE
    | ON
    | JSON
    | {"minutes": "The time for all trials together. Default: 5.", "yes": "Rent without asking."},
)
def tune(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    json: bool = False,
    minutes: str = "5",
    yes: bool = False,
) -> None:
    """Time short trials on the target, and write the fastest settings into the recipe."""
    from spotfit.commands.tune import show_tuning

    show_tuning(recipe, set_ or (), on, minutes=minutes, yes=yes, as_json=json)


@task(iterable=["set_"], help=RECIPE | ON)
def build(_: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None) -> None:
    """Build the image, unless it is up to date."""
    from spotfit.commands.train import build

    build(recipe, set_ or (), on)


@task(iterable=["set_"], help=RECIPE | ON)
def push(_: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None) -> None:
    """Push the image, unless it is there. On a cloud, first make the bucket and registry."""
    from spotfit.commands.train import push

    push(recipe, set_ or (), on)


@task(
    iterable=["set_", "sweep"],
    help=RECIPE
    | ON
    | {
        "yes": "Rent without asking.",
        "detach": "Return once the run has a machine.",
        "dry-run": "Only write what would be applied, to this folder. It needs no login or image.",
        "sweep": "key=a,b starts a run for each value. Repeatable.",
    },
)
def train(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    yes: bool = False,
    detach: bool = False,
    dry_run: str | None = None,
    sweep: Settings = None,
) -> None:
    """Start the run, resume it, or attach to it again."""
    from spotfit.commands.train import train

    train(recipe, set_ or (), on, yes=yes, detach=detach, dry_run=dry_run, sweep=sweep or ())


@task(iterable=["set_"], help=RUN | JSON | {"all": "List all that is billing. This is the default with no recipe."})
def status(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    all_: bool = False,
    json: bool = False,
) -> None:
    """Show a run's progress and cost, or all that is billing."""
    from spotfit.commands.status import show_status

    show_status(run, recipe, set_ or (), on, everything=all_, as_json=json)


@task(iterable=["set_"], help=RUN | {"follow": "Keep printing until the run ends."})
def logs(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    follow: bool = False,
) -> None:
    """Print a run's log."""
    from spotfit.commands.run_access import print_log

    print_log(run, recipe, set_ or (), on, follow=follow)


@task(
    iterable=["set_"],
    help=RUN
    | {
        "step": "A snapshot's step, latest, or best: the lowest held-out loss. With nothing held out, best is latest.",
        "out": "The folder to write. Default: exports/NAME-step-N.",
    },
)
def export(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    step: str = "latest",
    out: str | None = None,
) -> None:
    """Fetch loadable weights from a snapshot of a running or stopped run."""
    from spotfit.commands.run_access import export

    export(run, recipe, set_ or (), on, step=step, out=out)


@task(
    iterable=["set_", "leave_out"],
    help=RUN
    | {
        "step": "A snapshot's step, latest or best, as for export. Default: the model of a run that has finished.",
        "repo": "The repository, as NAME or OWNER/NAME. Default: your name on the Hub, and the run's.",
        "public": "Make a new repository public, or write to one that is. Default: private.",
        "base": "The Hub id of the base model, if the run read that from a folder or a file.",
        "previews": "all, none, or prompted: only those of preview.prompts. Default: all, or with --public, prompted.",
        "card": "keep or replace a README.md that was edited on the Hub. Default: stop and ask for this flag.",
        "leave-out": "A glob of files that are not sent. Repeatable.",
        "yes": "Replace model files that `publish` did not put there, without asking.",
        "dry-run": "Only show the files and the card. It needs no token.",
    },
)
def publish(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    step: str | None = None,
    repo: str | None = None,
    public: bool = False,
    base: str | None = None,
    previews: str | None = None,
    card: str | None = None,
    leave_out: Settings = None,
    yes: bool = False,
    dry_run: bool = False,
) -> None:
    """Send a run's model to the Hugging Face Hub, with a card. The repository is private unless you say so."""
    from spotfit.commands.publish import Wishes, publish

    wishes = Wishes(
        step=step,
        repo=repo,
        public=public,
        base=base,
        previews=previews,
        card=card,
        leave_out=leave_out or (),
        yes=yes,
        dry_run=dry_run,
    )
    publish(run, recipe, set_ or (), on, wishes)


@task(
    iterable=["set_"],
    help=RUN | {"out": "The folder to write. Default: runs/NAME.", "all": "Also checkpoints and snapshots."},
)
def pull(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    out: str | None = None,
    all_: bool = False,
) -> None:
    """Fetch a run's model, previews and logs."""
    from spotfit.commands.run_access import pull

    pull(run, recipe, set_ or (), on, out=out, everything=all_)


@task(
    iterable=["set_", "compare"],
    help=RUN
    | {
        "compare": "Another run to show beside it, by name or folder. Repeatable.",
        "out": "The file to write. Default: report.html in a local run's folder, else NAME-report.html.",
    },
)
def report(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    compare: Settings = None,
    out: str | None = None,
) -> None:
    """Write a run's report as one HTML file, or compare runs."""
    from spotfit.commands.report import report_runs

    report_runs(run, recipe, set_ or (), on, compare=compare or (), out=out)


@task(iterable=["set_"], help=RUN)
def ssh(
    _: Context, recipe: str | None = None, set_: Settings = None, on: str | None = None, run: str | None = None
) -> None:
    """Log in to a run's machine."""
    from spotfit.commands.run_access import log_in

    log_in(run, recipe, set_ or (), on)


@task(
    iterable=["set_"],
    help=RUN
    | {
        "now": "Do not wait for a save.",
        "all": "End every run in the cloud, and remove all but the buckets.",
        "yes": "Do not ask, for --all or --discard.",
        "discard": "On RunPod, also delete the network volume, with the checkpoints and results on it.",
    },
)
def down(
    _: Context,
    recipe: str | None = None,
    set_: Settings = None,
    on: str | None = None,
    run: str | None = None,
    now: bool = False,
    all_: bool = False,
    yes: bool = False,
    discard: bool = False,
) -> None:
    """End a run, and confirm that its VM is gone. Results stay."""
    from spotfit.commands.down import discard_everything, down_everything, down_run

    if all_ and discard:
        discard_everything(on, yes)
    elif all_:
        down_everything(on, yes)
    else:
        down_run(run, recipe, set_ or (), on, now=now, discard=discard, yes=yes)


@task(
    iterable=["set_"],
    help=RECIPE
    | {
        "yes": "Make it without asking.",
        "dry-run": "Only write the deployment file to this folder, and show the price and what the project needs.",
    },
)
def cluster_up(
    _: Context, recipe: str | None = None, set_: Settings = None, yes: bool = False, dry_run: str | None = None
) -> None:
    """Make the recipe's A4 High cluster on Google Cloud, after checking the quota."""
    from spotfit.commands.cluster_commands import cluster_up

    cluster_up(recipe, set_ or (), yes=yes, dry_run=dry_run)


@task(iterable=["set_"], help=RECIPE | JSON)
def cluster_status(_: Context, recipe: str | None = None, set_: Settings = None, json: bool = False) -> None:
    """Show what of the cluster bills, even while it is idle."""
    from spotfit.commands.cluster_commands import cluster_status

    cluster_status(recipe, set_ or (), as_json=json)


@task(iterable=["set_"], help=RECIPE | {"yes": "Destroy it without asking."})
def cluster_down(_: Context, recipe: str | None = None, set_: Settings = None, yes: bool = False) -> None:
    """Destroy the cluster, its Filestore and its VM image. Its bucket stays."""
    from spotfit.commands.cluster_commands import cluster_down

    cluster_down(recipe, set_ or (), yes=yes)
