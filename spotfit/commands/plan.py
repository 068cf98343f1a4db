"""`plan`: from its flags to one document."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from spotfit.backends.machines import MACHINES
from spotfit.backends.prices import known_prices
from spotfit.backends.registry import CLOUDS
from spotfit.errors import SpotfitError
from spotfit.planning.cards import Card, card_in, card_named
from spotfit.planning.costs import Option
from spotfit.planning.fit_estimate import fitted, misfit
from spotfit.planning.measured import measured_for
from spotfit.planning.memory import memory_parts, total_bytes, trained_parameters
from spotfit.planning.options import best_prices, has_quota, layout_of, logged_in_providers, rank, shortfall
from spotfit.planning.speed import Layout, step_seconds
from spotfit.planning.workloads import Workload, counted_workload, number_flag, recipe_workload, with_flags
from spotfit.recipe import Recipe, load_recipe
from spotfit.recipe.schema import Compute
from spotfit.runfolder.findings import Findings
from spotfit.specs.cost_model import Setup
from spotfit.specs.task_spec import TaskSpec, spec_of
from spotfit.targets.rental_checks import glance_at

GPUS_IN_A_NODE = 8
QUOTAS_ASKED = 12


def make_plan(recipe_name: str | None, overrides: Sequence[str], on: str | None, **flags: Any) -> dict[str, Any]:
    recipe, offline = None if flags["params"] else load_recipe(recipe_name, overrides), flags["offline"]
    if recipe:
        workload = recipe_workload(recipe, spec_of(recipe).shape(recipe, offline), _glance(recipe, offline), offline)
    else:
        workload = counted_workload(flags["params"])
    workload = with_flags(workload, flags, is_counted=not recipe)
    compute = recipe.compute if recipe else Compute()
    card = (
        card_named(flags["gpu"], "--gpu") if flags["gpu"] else None if compute.wants_cpu else card_in(compute.gpu or "")
    )
    named_count = compute.nodes * compute.processes if isinstance(compute.processes, int) else None
    count = int(number_flag("gpus", flags["gpus"], 1e5)) if flags["gpus"] else named_count
    nodes = -(-count // GPUS_IN_A_NODE) if flags["gpus"] and count else compute.nodes

    prices, notes = known_prices([on] if on in CLOUDS else CLOUDS, offline, flags["machines"])
    layouts = ((price, layout_of(price, nodes)) for price in best_prices(prices, compute))
    wanted = [price for price, each in layouts if _is_asked_for(each.card, card) and count in (None, each.gpus)]
    is_as_run = recipe and not any(flags[name] for name in ("method", "precision", "seq_len"))
    measured = measured_for(recipe) if recipe and is_as_run else []
    options = rank(workload, wanted, measured, nodes)
    if not offline:
        _mark_quotas(options)
    best = next((each for each in options if each.fits and each.has_quota is not False), None)
    if best and recipe and (warning := shortfall(best, workload, compute)):
        notes.append(f"On {best.price.instance}, {warning}")
    if card:
        has_nvlink = all(machine.has_nvlink for machine in MACHINES if (machine.gpu, machine.gpus) == (card.name, 8))
        layout = Layout(card, -(-(count or 1) // nodes), nodes, has_nvlink, has_rdma=True)
    else:
        layout = best.layout if best else Layout(card_named("A100-80", ""), -(-(count or 1) // nodes), nodes)
    return _document(workload, layout, options) | {
        "measured": [
            each.model_dump() | {"hours": workload.samples / each.samples_per_second / 3600} for each in measured
        ],
        "notes": workload.notes + notes,
    }


def _is_asked_for(card: Card, asked: Card | None) -> bool:
    """H100 takes in the NVL, which is Azure's only kind, as it does in `train`."""
    return not asked or card.name in (asked.name, f"{asked.name}-NVL")


def _glance(recipe: Recipe, offline: bool) -> Findings | None:
    """Real token counts, where the trainer and the data are at hand."""
    is_here = all(os.path.exists(source.path) for source in recipe.data.source)
    needs_hub = recipe.model != "tiny" and not os.path.isabs(recipe.model)
    with contextlib.suppress(SystemExit, SpotfitError):
        return glance_at(recipe) if recipe.reads_text and is_here and not (offline and needs_hub) else None
    return None


def _mark_quotas(options: list[Option]) -> None:
    providers = {provider.name: provider for provider in logged_in_providers()}
    for option in [each for each in options if each.fits and each.price.cloud in providers][:QUOTAS_ASKED]:
        price = option.price
        with contextlib.suppress(SpotfitError):
            if price.machine:
                vms = option.layout.nodes
                option.has_quota = has_quota(providers[price.cloud], price.machine, price.region, price.spot, vms)


def _document(workload: Workload, layout: Layout, options: list[Option]) -> dict[str, Any]:
    shape, setup = workload.shape, workload.setup
    replica = replace(
        setup, length=workload.longest, micro_batch=1 if workload.chooses_micro_batch else setup.micro_batch
    )
    parts, (chosen, fits) = memory_parts(shape, replica), fitted(workload, layout)
    tokens = workload.batch_size * setup.length / layout.gpus
    high, low = (tokens / seconds for seconds in step_seconds(shape, chosen, layout, workload.batch_size))
    return {
        "parameters": round(shape.parameters),
        "trained_parameters": round(trained_parameters(shape, setup)),
        "settings": {name: getattr(replica, name) for name in ("method", "optimizer", "precision", "micro_batch")},
        "steps": round(workload.steps),
        "tokens": round(workload.samples * setup.length),
        "memory_gb": {name: round(part.size / 1e9, 6) for name, part in parts.items()}
        | {"total": round(total_bytes(shape, replica) / 1e9, 6)},
        "arithmetic": {name: part.arithmetic for name, part in parts.items()},
        "alternatives_gb": {
            name: {part: round(each.size / 1e9, 6) for part, each in memory_parts(shape, other).items()}
            for name, other in _alternatives(workload.spec, replica).items()
            if other != replica
        },
        "machine": {
            "gpu": layout.card.name,
            "gpus": layout.gpus,
            "fits": fits,
            "why_not": None if fits else misfit(workload, layout, chosen),
        },
        "tokens_per_second_per_gpu": {"low": round(low, 1), "high": round(high, 1)},
        "options": [option.as_json() for option in options],
    }


def _alternatives(spec: TaskSpec, setup: Setup) -> dict[str, Setup]:
    others = {method: replace(setup, method=method, quantized=False) for method in spec.methods}
    if spec.can_quantize:
        others["lora, 4 bits"] = replace(setup, method="lora", quantized=True)
    others |= {name: replace(setup, optimizer=name) for name in ("adamw", "adamw8bit", "adafactor")}
    others |= {"fp32": replace(setup, precision="fp32"), "16 bits": replace(setup, precision="bf16")}
    others |= {"fp8, a what-if": replace(setup, precision="fp8"), "checkpointing": replace(setup, checkpointing=True)}
    if not spec.why_not_sharded("adamw", setup.quantized):
        others |= {f"sharded over {n}": replace(setup, optimizer="adamw", shards=n) for n in (2, 4, 8)}
    return others
