"""A plan, in words and tables."""

from collections.abc import Sequence

from spotfit.console import count_text, duration_text, size_text, table_text
from spotfit.planning.plan_record import Plan, RankedOption

FITTING_SHOWN = 10


def plan_text(plan: Plan) -> str:
    """What `plan` prints: paragraphs on the job, its memory, its speed and the machines, and then the notes."""
    paragraphs = [
        f"{count_text(plan.parameters)} parameters, {count_text(plan.trained_parameters)} of them trained, "
        f"for {plan.steps:,} steps and {count_text(plan.tokens)} tokens. These are estimates.",
        _replica_text(plan),
        _alternatives_table(plan),
        _speed_text(plan),
        _options_table([option for option in plan.options if option.fits][:FITTING_SHOWN]),
    ]
    if misfits := {f"{each.gpus} × {each.gpu}": each.why_not for each in plan.options if not each.fits}:
        paragraphs.append("\n".join(f"{machine} does not fit. {why}" for machine, why in misfits.items()))
    return "\n\n".join([*paragraphs, "\n".join(plan.notes)])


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
    lines += [
        f"Measured by {each.source}, on {each.processes} × {each.gpu or 'CPU'}: "
        f"{each.samples_per_second:,.1f} samples a second, so {duration_text(each.hours * 3600)} of training."
        for each in plan.measured
    ]
    return "\n".join(lines)


def _options_table(fitting: Sequence[RankedOption]) -> str:
    if not fitting:
        return "No listed machine of that kind fits."
    heading = ["Machine", "Region", "GPUs", "$ an hour", "Hours", "Whole job", "Speed from", ""]
    return table_text([heading, *map(_option_row, fitting)])


def _option_row(option: RankedOption) -> list[str]:
    assert option.hours_range and option.cost_range  # it fits
    marks = {
        "NO QUOTA": option.has_quota is False,
        f"{option.nodes} nodes": option.nodes > 1,
        "sharded": option.settings.shards > 1,
        "checkpointing": option.settings.checkpointing,
    }
    return [
        f"{option.cloud} {option.instance}",
        option.region,
        f"{option.gpus} × {option.gpu}",
        f"{option.price_per_hour:.2f} {'spot' if option.spot else 'on demand'}",
        "{:.1f} to {:.1f}".format(*option.hours_range),
        "${:,.2f} to ${:,.2f}".format(*option.cost_range),
        option.speed_from,
        ", ".join(mark for mark, applies in marks.items() if applies),
    ]
