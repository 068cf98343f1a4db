"""The page for one run, or for several side by side."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import jinja2

from spotfit.console import duration_text
from spotfit.masking import masked
from spotfit.recipe.changes import flat_settings
from spotfit.report.charts import Chart, Points, Series, chart
from spotfit.report.history import History
from spotfit.report.picture_budget import fitted
from spotfit.report.snapshot_grid import snapshot_grid

REPORT_PAGE = "report.html"


def report_page(runs: Sequence[History], warn: Callable[[str], None] = lambda _: None) -> bytes:
    """The HTML of the report on these runs. If its pictures had to be reduced, `warn` is told so, as the page is."""
    pictures = [picture for run in runs for picture in run.previews.pictures()]
    quality, reduction = fitted(pictures)
    if reduction:
        warn(reduction)
    figures = [_figures(run) for run in runs]
    names = dict.fromkeys(name for each in figures for name in each)
    page = _template().render(
        runs=runs,
        figures={name: [each.get(name, "") for each in figures] for name in names} | _differences(runs),
        charts=list(filter(None, _charts(runs))),
        spend=_spend(runs),
        grid=snapshot_grid(runs),
        widest=max((picture.width for picture in pictures), default=0),
        quality=quality,
        reduction=reduction,
        duration=duration_text,
    )
    return page.encode(errors="backslashreplace")


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_public)
    return templates.get_template("page.html")


def _public(value: Any) -> Any:
    """A value as the page shows it. An earlier release may have stored it with a secret."""
    return masked(value) if type(value) is str else value  # not HTML from a macro, nor an escaped picture


def _figures(run: History) -> dict[str, str]:
    """The headline figures that this run has, by their names on the page."""
    status = run.status
    figures = {"State": status.state, "Step": f"{status.step:,}"}
    if status.step < run.frozen.schedule_steps:
        figures["Step"] += f" of {run.frozen.schedule_steps:,}"
    if recent := [loss for _, loss in run.series("loss")[-20:]]:
        figures["Loss, last 20 steps"] = f"{sum(recent) / len(recent):.4g}"
    if (loss := run.last("eval_loss")) is not None:
        figures["Validation loss"] = f"{loss:.4g}"
    if (accuracy := run.last("accuracy")) is not None:
        figures["Accuracy"] = f"{accuracy:.1%}"
    if (preferred := run.last("eval_reward_accuracy")) is not None:
        figures["Validation pairs ranked rightly"] = f"{preferred:.1%}"
    if speeds := [speed for _, speed in run.series("samples_per_second")]:
        figures["Samples a second"] = f"{median(speeds):,.1f}"
    figures["Machine"] = run.quote.machine if run.quote else f"{status.processes or 1} × {run.frozen.gpu or 'CPU'}"
    figures["Restarts"] = str(sum(each.is_restart for each in run.stretches))
    if run.quote:
        figures["Spent, about"] = f"${status.spend:,.2f}"
    return figures


def _differences(runs: Sequence[History]) -> dict[str, list[str]]:
    """The settings in which the runs differ, with each run's value."""
    settings = [flat_settings(run.recipe) for run in runs]
    values = {key: [str(each[key]) for each in settings] for key in settings[0] if key not in ("name", "output")}
    return {key: row for key, row in values.items() if len(set(row)) > 1}


def _charts(runs: Sequence[History]) -> list[Chart | None]:
    def lines(*metrics: tuple[str, str]) -> list[Series]:
        """One run's metrics differ in colour. Several runs do, and then their second metric is dashed."""
        series = []
        for run_number, run in enumerate(runs):
            for metric_number, (metric, label) in enumerate(metrics):
                points = _points(run, metric)
                if len(runs) == 1:
                    series.append(Series(label, points, metric_number, is_dashed=False))
                else:
                    series.append(Series(f"{run.recipe.name}: {label}", points, run_number, metric_number > 0))
        return series

    return [
        chart("Loss", lines(("loss", "training"), ("eval_loss", "validation"))),
        chart("Validation scores", lines(("accuracy", "accuracy"), ("f1", "mean F1"))),
        chart("Reward margin", lines(("reward_margin", "training"), ("eval_reward_margin", "validation"))),
        chart("Reward accuracy", lines(("reward_accuracy", "training"), ("eval_reward_accuracy", "validation"))),
        chart("Samples a second", lines(("samples_per_second", "speed")), (0, 0)),
        chart(
            "GPU use and data wait, %",
            lines(("gpu_utilization", "GPU busy"), ("data_wait", "waiting for data")),
            (0, 100),
        ),
    ]


def _points(run: History, metric: str) -> Points:
    if metric == "data_wait":
        return run.waiting()
    if metric == "samples_per_second":
        return run.series(metric)[1:]  # the first step includes the warm-up
    return run.series(metric)


def _spend(runs: Sequence[History]) -> list[list[tuple[str, float, str]]]:
    """For each run, bars: a name, its length out of 100, and its dollars."""
    amounts = [_amounts(run) for run in runs]
    most = max((amount for bars in amounts for _, amount, _ in bars), default=0) or 1
    return [[(name, round(100 * amount / most, 1), text) for name, amount, text in bars] for bars in amounts]


def _amounts(run: History) -> list[tuple[str, float, str]]:
    """What a rented run has cost, beside its plan and the price on demand: a name, dollars, and their text."""
    quote = run.quote
    if not quote:
        return []
    spend = run.status.spend
    amounts = [("Spent", spend, f"${spend:,.2f}")]
    if quote.planned:
        low, high = quote.planned
        amounts.append(("Planned for the whole job", (low + high) / 2, f"${low:,.2f} to ${high:,.2f}"))
    if quote.on_demand and quote.price_per_hour:
        dearer = spend * quote.on_demand / quote.price_per_hour
        amounts.append(("The same hours on demand", dearer, f"${dearer:,.2f}"))
    return amounts
