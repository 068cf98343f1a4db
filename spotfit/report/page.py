"""The page for one run, or for several side by side."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import jinja2

from spotfit.console import duration_text
from spotfit.recipe.changes import flat_settings
from spotfit.report.charts import Chart, chart
from spotfit.report.history import History

REPORT_PAGE = "report.html"


def report_page(runs: Sequence[History]) -> bytes:
    template = jinja2.Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    figures = [_figures(run) for run in runs]
    names = dict.fromkeys(name for each in figures for name in each)
    page = template.render(
        runs=runs,
        figures={name: [each.get(name, "") for each in figures] for name in names} | _differences(runs),
        charts=list(filter(None, _charts(runs))),
        spend=_spend(runs),
        duration=duration_text,
    )
    return page.encode(errors="replace")


def _figures(run: History) -> dict[str, str]:
    losses, speeds = ([value for _, value in run.series(name)] for name in ("loss", "samples_per_second"))
    recent, status = losses[-20:], run.status
    figures: dict[str, Any] = {
        "State": status.state,
        "Step": f"{status.step:,}" + f" of {run.frozen.schedule_steps:,}" * (status.step < run.frozen.schedule_steps),
        "Loss, last 20 steps": recent and f"{sum(recent) / len(recent):.4g}",
        "Validation loss": (loss := run.last("eval_loss")) is not None and f"{loss:.4g}",
        "Accuracy": (accuracy := run.last("accuracy")) is not None and f"{accuracy:.1%}",
        "Samples a second": speeds and f"{median(speeds):,.1f}",
        "Machine": run.quote.machine if run.quote else f"{status.processes or 1} × {run.frozen.gpu or 'CPU'}",
        "Restarts": str(max(0, len(run.starts) - 1)),
        "Spent, about": run.quote and f"${status.spend:,.2f}",
    }
    return {name: value for name, value in figures.items() if value}


def _differences(runs: Sequence[History]) -> dict[str, list[str]]:
    settings = [flat_settings(run.recipe) for run in runs]
    values = {key: [str(each[key]) for each in settings] for key in settings[0] if key not in ("name", "output")}
    return {key: row for key, row in values.items() if len(set(row)) > 1}


def _charts(runs: Sequence[History]) -> list[Chart | None]:
    def lines(*metrics: tuple[str, str]) -> list[Any]:
        """One run's metrics differ in colour. Several runs do, and then their second metric is dashed."""
        return [
            (
                f"{run.recipe.name}: {label}" if runs[1:] else label,
                run.waiting() if metric == "data_wait" else run.series(metric)[metric == "samples_per_second" :],
                number if runs[1:] else kind,
                bool(runs[1:] and kind),
            )
            for number, run in enumerate(runs)
            for kind, (metric, label) in enumerate(metrics)
        ]

    return [
        chart("Loss", lines(("loss", "training"), ("eval_loss", "validation"))),
        chart("Validation scores", lines(("accuracy", "accuracy"), ("f1", "mean F1"))),
        chart("Samples a second", lines(("samples_per_second", "speed")), (0, 0)),
        chart(
            "GPU use and data wait, %",
            lines(("gpu_utilization", "GPU busy"), ("data_wait", "waiting for data")),
            (0, 100),
        ),
    ]


def _spend(runs: Sequence[History]) -> list[list[tuple[str, float, str]]]:
    """For each run, bars: a name, its length out of 100, and its dollars."""
    amounts = []
    for run in runs:
        quote, spend, bars = run.quote, run.status.spend, []
        if quote:
            bars.append(("Spent", spend, f"${spend:,.2f}"))
        if quote and quote.planned:
            bars.append(
                ("Planned for the whole job", sum(quote.planned) / 2, "${:,.2f} to ${:,.2f}".format(*quote.planned))
            )
        if quote and quote.on_demand and quote.price_per_hour:
            dearer = spend * quote.on_demand / quote.price_per_hour
            bars.append(("The same hours on demand", dearer, f"${dearer:,.2f}"))
        amounts.append(bars)
    most = max((amount for bars in amounts for _, amount, _ in bars), default=0) or 1
    return [[(name, round(100 * amount / most, 1), text) for name, amount, text in bars] for bars in amounts]
