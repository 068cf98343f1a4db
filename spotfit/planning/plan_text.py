"""A plan, in words and tables."""

from collections.abc import Sequence
from typing import Any

from spotfit.console import duration_text, size_text, table_text
from spotfit.planning.memory import count_text

FITTING_SHOWN = 10


def plan_text(plan: dict[str, Any]) -> str:
    settings, memory, machine, speed = (
        plan[name] for name in ("settings", "memory_gb", "machine", "tokens_per_second_per_gpu")
    )
    lines = [
        f"{count_text(plan['parameters'])} parameters, {count_text(plan['trained_parameters'])} of them trained, "
        f"for {plan['steps']:,} steps and {count_text(plan['tokens'])} tokens. These are estimates.",
        "",
        "One replica: {method}, {optimizer}, {precision}, micro-batch {micro_batch}.".format(**settings),
        table_text([[name, size_text(size * 1e9), plan["arithmetic"].get(name, "")] for name, size in memory.items()]),
        "",
        table_text(
            [["On each GPU, with", *memory]]
            + [
                [name, *(size_text(size * 1e9) for size in (*parts.values(), sum(parts.values())))]
                for name, parts in plan["alternatives_gb"].items()
            ]
        ),
        "",
        f"On {machine['gpus']} × {machine['gpu']}: "
        + (machine["why_not"] or f"{speed['low']:,.0f} to {speed['high']:,.0f} tokens a second on each."),
    ]
    lines += [
        f"Measured by {each['source']}, on {each['processes']} × {each['gpu'] or 'CPU'}: "
        f"{each['samples_per_second']:,.1f} samples a second, so {duration_text(each['hours'] * 3600)} of training."
        for each in plan["measured"]
    ]
    return "\n".join([*lines, "", *_option_lines(plan["options"]), *plan["notes"]])


def _option_lines(options: Sequence[dict[str, Any]]) -> list[str]:
    rows = [["Machine", "Region", "GPUs", "$ an hour", "Hours", "Whole job", "Speed from", ""]]
    for each in [option for option in options if option["fits"]][:FITTING_SHOWN]:
        settings = each["settings"]
        marks = {
            "NO QUOTA": each["has_quota"] is False,
            f"{each['nodes']} nodes": each["nodes"] > 1,
            "sharded": settings["shards"] > 1,
            "checkpointing": settings["checkpointing"],
        }
        rows.append(
            [
                f"{each['cloud']} {each['instance']}",
                each["region"],
                f"{each['gpus']} × {each['gpu']}",
                f"{each['price_per_hour']:.2f} {'spot' if each['spot'] else 'on demand'}",
                "{:.1f} to {:.1f}".format(*each["hours_range"]),
                "${:,.2f} to ${:,.2f}".format(*each["cost_range"]),
                each["speed_from"],
                ", ".join(mark for mark, applies in marks.items() if applies),
            ]
        )
    misfits = {f"{each['gpus']} × {each['gpu']}": each["why_not"] for each in options if not each["fits"]}
    lines = [table_text(rows) if rows[1:] else "No listed machine of that kind fits.", ""]
    return lines + [f"{machine} does not fit. {why}" for machine, why in misfits.items()] + [""] * bool(misfits)
