"""The parts that time a step beside its peer's, with and without compiling."""

from statistics import median

from benchmarks.first_hour.bench import Bench
from benchmarks.steps.apart import OUT_OF_MEMORY, Fault, measure_apart
from benchmarks.steps.sides import OWN, peer_of
from benchmarks.steps.step_cases import batch_text, check_comparable
from benchmarks.steps.stopwatch import Timing
from spotfit.gpus import Gpu
from spotfit.planning.cards import card_in
from spotfit.planning.fit_estimate import fitted, needed_bytes
from spotfit.planning.speed import Layout, model_operations_a_token
from spotfit.planning.workloads import Workload, recipe_workload
from spotfit.recipe import Recipe
from spotfit.specs.task_spec import spec_of
from train.gpu.choices import choose

COLUMNS = (
    "Side",
    "Step, ms",
    "Range, ms",
    "Spotfit's ratio",
    "MFU",
    "First step, s",
    "A step's peak, GB",
    "The run's peak, GB",
    "`plan`'s, GB",
)
NONE = "n/a"


def compare_steps(case: str, bench: Bench) -> bool:
    """Prints a row as each measurement ends. A peer that is out of memory is a result, and no failure."""
    check_comparable(recipe := bench.recipe(case))
    precision = choose(recipe.train, [bench.gpu] if bench.gpu else [], recipe.reads_text).precision
    print(f"{batch_text(recipe)}, {precision}.\n\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    faults: dict[str, Fault] = {}
    for is_compiled in (False, True) if bench.compiles else (False,):
        recipe = bench.recipe(case, f"train.precision={precision}", f"train.compile={is_compiled}")
        own: Timing | None = None
        for side in (OWN, peer_of(recipe)):
            label = f"{side}, compiled" if is_compiled else side
            # One that hangs must leave time for the rest.
            is_last = side != OWN and is_compiled == bench.compiles
            timing = _timing(side, recipe, own, bench.seconds_left / (1 if is_last else 2))
            if isinstance(timing, Fault):
                print(f"| {label} | {timing.reason} |{' |' * (len(COLUMNS) - 2)}")
                if side == OWN or timing.reason != OUT_OF_MEMORY:
                    faults[label] = timing
                continue
            if side == OWN:
                own = timing
            print(f"| {label} | {' | '.join(_cells(timing, own, recipe, bench.gpu))} |")
    if not bench.gpu:
        print("\nOn a CPU, MFU is not defined, and the peaks count the libraries too, which `plan`'s does not.")
    for label, fault in faults.items():
        print(f"\n{label}: {fault}")
    return not faults


def _timing(side: str, recipe: Recipe, own: Timing | None, seconds: float) -> Timing | Fault:
    figures = measure_apart(
        "benchmarks.steps.stopwatch", side, recipe, own.trained_parameters if own else None, seconds
    )
    return figures if isinstance(figures, Fault) else Timing(**figures)


def _cells(timing: Timing, own: Timing | None, recipe: Recipe, gpu: Gpu | None) -> list[str]:
    """A row after its label. `own` is Spotfit's timing with the same settings, if it has one."""
    seconds, workload = median(timing.seconds), recipe_workload(recipe, spec_of(recipe).shape(recipe))
    card = card_in(gpu.name) if gpu else None
    is_own = timing is own
    setup = fitted(workload, Layout(card))[0] if card else workload.setup
    return [
        f"{1000 * seconds:,.1f}",
        f"{1000 * min(timing.seconds):,.0f} to {1000 * max(timing.seconds):,.0f}",
        f"{seconds / median(own.seconds):.2f}×" if own and not is_own else "",
        f"{_operations(workload) / seconds / (card.tflops * 1e12):.1%}" if card else NONE,
        f"{timing.first_seconds:.1f}",
        f"{timing.peak_bytes / 1e9:#.3g}",
        f"{timing.run_peak_bytes / 1e9:#.3g}",
        f"{needed_bytes(workload, setup) / 1e9:#.3g}" if is_own else "",
    ]


def _operations(workload: Workload) -> float:
    """Those of one step. Both sides are credited with the same, whatever they recompute or leave out."""
    return workload.batch_size * workload.setup.length * model_operations_a_token(workload.shape, workload.setup)
