"""A plan, in words and tables."""

import math
from collections.abc import Sequence

from spotfit.console import count_text, duration_text, size_text, table_text
from spotfit.planning.plan_record import FitSettings, MachineFit, Plan, RankedOption, UnpricedMachine

FITTING_SHOWN = 10


def plan_text(plan: Plan) -> str:
    """What `plan` prints: paragraphs on the job, its memory, its speed and the machines, and then the notes."""
    paragraphs = [
        f"{count_text(plan.parameters)} parameters, {count_text(plan.trained_parameters)} of them trained, "
        f"for {plan.steps:,} steps and {count_text(plan.tokens)} tokens. These are estimates.",
        _replica_text(plan),
        _alternatives_table(plan),
        _speed_text(plan),
        _options_table([option for option in plan.options if option.fits][:FITTING_SHOWN]) or _why_no_table(plan),
        _unpriced_text([machine for machine in plan.unpriced if machine.fits]),
        _misfits_text([*plan.options, *plan.unpriced]),
        "\n".join(plan.notes),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _replica_text(plan: Plan) -> str:
    settings = plan.settings
    rows = [[name, size_text(size * 1e9), plan.arithmetic.get(name, "")] for name, size in plan.memory_gb.items()]
    return (
        f"One replica: {settings.method}, {settings.optimizer}, {settings.precision}, "
        f"micro-batch {settings.micro_batch}.\n{table_text(rows)}"
    )


def _alternatives_table(plan: Plan) -> str:
    rows = [["On each GPU, with", *plan.memory_gb]]
    for name, parts in plan.alternatives_gb.items():
        sizes = [*parts.values(), sum(parts.values())]
        rows.append([name, *(size_text(size * 1e9) for size in sizes)])
    return table_text(rows)


def _speed_text(plan: Plan) -> str:
    machine, speed = plan.machine, plan.tokens_per_second_per_gpu
    verdict = machine.why_not or f"{speed.low:,.0f} to {speed.high:,.0f} tokens a second on each."
    lines = [f"On {machine.gpus} × {machine.gpu}: {verdict}"]
    if machine.fits:
        lines += _needs_lines(machine)
    lines += [
        f"Measured by {each.source}, on {each.processes} × {each.gpu or 'CPU'}: "
        f"{each.samples_per_second:,.1f} samples a second, so {duration_text(each.hours * 3600)} of training."
        for each in plan.measured
    ]
    return "\n".join(lines)


def _needs_lines(machine: MachineFit) -> list[str]:
    if not (machine.settings and machine.ram and machine.scratch):  # a document of an earlier release
        return []
    uses = {"RAM": machine.ram, "scratch disk": machine.scratch}
    rows = [[name, size_text(use.needed_gb * 1e9), use.arithmetic] for name, use in uses.items()]
    return [f"It fits with {', '.join(_savings(machine.settings))}. The machine also needs:", table_text(rows)]


def _savings(settings: FitSettings) -> list[str]:
    share = settings.checkpointed_share
    marks = {
        f"micro-batch {settings.micro_batch}": True,
        f"checkpointing in {share:.0%} of the blocks" if 0 < share < 1 else "checkpointing": settings.checkpointing,
        "parked encoders": settings.parks_encoders,
        f"{settings.shards} shards": settings.shards > 1,
    }
    return [mark for mark, applies in marks.items() if applies]


def _options_table(fitting: Sequence[RankedOption]) -> str:
    heading = ["Machine", "Region", "GPUs", "$ an hour", "Hours", "Whole job", "Speed from", "RAM", "Disk", "Fits with"]
    return table_text([heading, *map(_option_row, fitting)]) if fitting else ""


def _option_row(option: RankedOption) -> list[str]:
    assert option.hours_range and option.cost_range  # it fits
    marks = {"NO QUOTA": option.has_quota is False, f"{option.nodes} nodes": option.nodes > 1}
    return [
        f"{option.cloud} {option.instance}",
        option.region,
        f"{option.gpus} × {option.gpu}",
        f"{option.price_per_hour:.2f} {'spot' if option.spot else 'on demand'}",
        "{:.1f} to {:.1f}".format(*option.hours_range),
        "${:,.2f} to ${:,.2f}".format(*option.cost_range),
        option.speed_from,
        *(f"{math.ceil(use.needed_gb)} GB" if use else "" for use in (option.ram, option.scratch)),
        ", ".join([*(mark for mark, applies in marks.items() if applies), *_savings(option.settings)]),
    ]


def _why_no_table(plan: Plan) -> str:
    if any(machine.fits for machine in plan.unpriced):
        return ""  # the next paragraph names them
    if plan.options or plan.unpriced:
        return "No listed machine of that kind fits."
    return "Not priced: no listed machine has those GPUs. Add one, with its price, to machines.yaml."


def _unpriced_text(fitting: Sequence[UnpricedMachine]) -> str:
    if not fitting:
        return ""
    names = ", ".join(f"{_name(each)} ({each.gpus} × {each.gpu})" for each in fitting)
    return (
        f"Fits, but not priced in the regions that would be tried: {names}.\n"
        "Try today's prices or another compute.region, or add your own rate to machines.yaml."
    )


def _misfits_text(machines: Sequence[RankedOption | UnpricedMachine]) -> str:
    """A line for each set of GPUs. Where machines with the same GPUs fare differently, it names the machines."""
    by_gpus: dict[str, dict[str | None, list[str]]] = {}
    for each in machines:
        by_gpus.setdefault(f"{each.gpus} × {each.gpu}", {}).setdefault(each.why_not, []).append(_name(each))
    lines = []
    for gpus, verdicts in by_gpus.items():
        for why_not, names in verdicts.items():
            if why_not:
                where = f" in {' or '.join(names)}" if len(verdicts) > 1 else ""
                lines.append(f"{gpus}{where} does not fit. {why_not}")
    return "\n".join(lines)


def _name(machine: RankedOption | UnpricedMachine) -> str:
    return f"{machine.cloud} {machine.instance}"
