import json
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import planner
from spotfit.backends.azure.azure_backend import AzureBackend
from spotfit.backends.backend_registry import BACKENDS
from spotfit.backends.machine_choice import MachineChoice
from spotfit.commands.plan import find_plan
from spotfit.errors import SpotfitError
from spotfit.planning.cards import CARDS, card_in
from spotfit.planning.fit_estimate import fit_policy
from spotfit.planning.memory import total_bytes
from spotfit.planning.offers import Offer
from spotfit.planning.options import rank
from spotfit.planning.plan_flags import PlanFlags, counted_workload
from spotfit.planning.plan_text import plan_text
from spotfit.planning.speed import Layout, operations_a_token
from spotfit.planning.workloads import recipe_workload
from spotfit.recipe import load_recipe
from spotfit.specs.cost_model import Setup
from spotfit.specs.fit_policy import FitPolicy, Load
from spotfit.specs.task_spec import spec_of
from spotfit.specs.text_to_image import TextToImage
from tests.support import data, runs
from tests.support.texts import LANGUAGE, chats, jsonl


def plan_record(recipe=None, sets=(), on=None, **flags):
    return find_plan(recipe, sets, on, PlanFlags(**{"offline": True} | flags))


def plan(recipe=None, sets=(), **flags):
    """The document of `plan --json`."""
    return plan_record(recipe, sets, **flags).model_dump()


def full_load(fit):
    return Load(fit.micro_batch)


def speed(gpu, **flags):
    return plan(**{"params": "1B", "gpu": gpu, "gpus": "8"} | flags)["tokens_per_second_per_gpu"]["high"]


def test_10b_in_full_needs_180_gb_and_its_lora_fits_one_gpu():
    full = json.loads(runs.invoke("plan", "--params", "10B", "--method", "full", "--offline", "--json").stdout)
    memory = full["memory_gb"]
    assert memory["weights"] + memory["gradients"] + memory["optimizer"] == 180
    assert memory["total"] == pytest.approx(180 + memory["activations"])
    fits = {(each["gpu"], each["gpus"]): each["fits"] for each in full["options"]}
    assert (fits["A100-80", 4], fits["A100-80", 2]) == (True, False)
    assert "4 of these GPUs" in next(
        each["why_not"] for each in full["options"] if each["gpu"] == "A100-80" and each["gpus"] == 2
    )
    lora = plan(params="10B", method="lora", gpu="A100", gpus="1")
    assert (round(lora["memory_gb"]["weights"]), lora["machine"]["fits"]) == (20, True)


@pytest.mark.parametrize("row", planner.FITTED_SPEEDS + planner.OTHER_SPEEDS)
def test_the_top_speed_is_within_20_percent_of_each_published_one(row):
    parameters, length, gpu, _, published = row
    assert planner.planned_speed(*row[:4]) == pytest.approx(published, rel=0.2)
    assert speed(gpu, params=str(parameters), seq_len=str(length)) == pytest.approx(published, rel=0.2)


@pytest.mark.parametrize(("name", "shape", "setup", "published"), planner.PEAKS)
def test_memory_is_within_20_percent_of_each_published_peak(name, shape, setup, published):
    assert total_bytes(shape, setup) == pytest.approx(published, rel=0.2)
    counted = {"params": str(shape.parameters), "seq_len": str(setup.length), "micro_batch": str(setup.micro_batch)}
    if not setup.compiled:
        total = plan(**counted, method=setup.method, precision=setup.precision)["memory_gb"]["total"]
        assert total * 1e9 == pytest.approx(published, rel=0.2)


def test_sd3_fits_where_others_report_that_it_does():
    medium = TextToImage().shape(load_recipe("sd3-full"))
    setup = Setup(length=medium.fixed_length(), checkpointing=True, parks_frozen=True)
    assert total_bytes(medium, replace(setup, optimizer="adafactor")) < CARDS["RTX4090"].room
    assert total_bytes(medium, replace(setup, method="lora", optimizer="adamw8bit")) < CARDS["T4"].room
    assert total_bytes(medium, setup) > CARDS["RTX4090"].room


@pytest.mark.parametrize("case", [case for case in planner.CASES if case.width == 128], ids=str)
def test_memory_is_within_15_percent_of_the_trainers_own_peak(case, tmp_path, monkeypatch):
    monkeypatch.setattr("train.language.logits.LOGITS_AT_ONCE", {"cpu": 1})  # so that it is put back afterwards
    planned, measured = planner.planned_and_measured(case, tmp_path)
    assert planned == pytest.approx(measured, rel=0.15)


def test_the_rules_of_thumb_for_speed():
    assert 2 < speed("H100") / speed("A100-80") < 3
    assert 1 < speed("H100", precision="fp8") / speed("H100") < 2
    assert 2 < speed("A100-80", params="125M") / speed("V100", params="125M") < 3
    assert speed("A100-80", params="7B") / 2 < speed("A100-80", params="7B", gpus="16") < speed("A100-80", params="7B")


def test_own_machines_are_ranked_and_sharding_over_pcie_crawls():
    entry = "- {instance: %s, gpu: V100-32GB, gpus: 6, nvlink: %s, price_per_hour: 3}\n"
    Path("machines.yaml").write_text(entry % ("pcie", "false") + entry % ("linked", "true"))
    linked, pcie = plan(params="7B", gpu="V100-32", micro_batch="1")["options"]
    assert (linked["instance"], pcie["price_source"]) == ("linked", "machines.yaml")
    assert pcie["hours"] > 2 * linked["hours"]


def test_machines_are_ranked_by_the_whole_job_and_not_by_the_hour():
    short, long = (
        [each for each in plan(params="1B", tokens=tokens)["options"] if each["fits"]] for tokens in ("1M", "10B")
    )
    assert [each["cost"] for each in long] == sorted(each["cost"] for each in long)
    assert long[0]["price_per_hour"] > min(each["price_per_hour"] for each in long)
    assert short[0]["gpus"] == 1
    assert {each["cloud"] for each in long} == set(BACKENDS)
    assert all(each["cost_range"][0] < each["cost"] > each["hours"] * each["price_per_hour"] for each in long)


def test_evictions_make_spot_take_longer():
    spot, steady = (plan("lm-125m", [f"compute.spot={on}"], tokens="10B", gpu="L4", gpus="1") for on in (True, False))
    on_gcp = [next(each for each in made["options"] if each["cloud"] == "gcp") for made in (spot, steady)]
    assert on_gcp[0]["hours"] > 1.05 * on_gcp[1]["hours"]


@pytest.mark.parametrize(
    ("recipe", "gpu", "gpus"),
    [("lm-125m", "T4", 1), ("lm-pretrain", "T4", 1), ("lm-7b-lora", "L4", 1), ("lm-7b-full", "A100", 8)],
)
def test_the_shipped_recipes_fit_the_gpus_that_they_name(recipe, gpu, gpus):
    length = str(load_recipe(recipe).data.max_length)
    assert plan(recipe, gpu=gpu, gpus=str(gpus), seq_len=length)["machine"]["fits"]


def test_a_pair_is_two_sequences_and_dpo_pays_for_its_reference_once():
    row = {"prompt": "?", "chosen": "a" * 9000, "rejected": "b" * 9000}
    source = f"data.source={Path(jsonl([row] * 64)).absolute()}"

    def workload(*settings):
        recipe = load_recipe("lm-7b-dpo", [source, "data.holdout=0", "train.method=full", *settings])
        return recipe_workload(recipe, spec_of(recipe).shape(recipe))

    dpo, simpo, longer = workload(), workload("preference.loss=simpo"), workload("train.epochs=4")
    assert dpo.longest == 2 * 1024
    assert total_bytes(dpo.shape, dpo.setup) - total_bytes(simpo.shape, simpo.setup) == pytest.approx(4 * 7.62e9)
    plain, *others = (operations_a_token(each.shape, each.setup) for each in (simpo, dpo, longer))
    assert [each / plain for each in others] == pytest.approx([4 / 3, 13 / 12], rel=0.01)
    assert plan("lm-7b-dpo", [source], gpu="L4", gpus="1")["machine"]["fits"]


def test_a_recipes_own_tokens_are_counted():
    runs.write_recipe()
    jsonl(chats(12))
    tokens = runs.inspected(*LANGUAGE).text.tokens
    assert plan(sets=[*LANGUAGE, "train.epochs=3"]).items() >= {"steps": 9, "tokens": 3 * tokens}.items()


def test_an_earlier_runs_speed_is_preferred_and_named():
    data.shards("shards", [9, 7])
    run = runs.train("train.epochs=2")
    made = plan_record()
    assert "Measured by the run run, on 1 × CPU" in plan_text(made)
    assert made.steps == 4
    (run / "recipe.yaml").write_text(
        (run / "recipe.yaml").read_text().replace("gpu: null\n  window", "gpu: Tesla T4\n  window")
    )
    sources = {each["gpu"]: each["speed_from"] for each in plan()["options"]}
    assert (sources["T4"], sources["L4"]) == ("the run run", "the model")


def test_a_budget_that_would_cut_the_job_short_says_where():
    notes = plan("lm-7b-lora", ["train.steps=100000", "compute.budget_usd=5"])["notes"][-1]
    assert "compute.budget_usd would stop it at about" in notes
    assert "train.steps" in notes


@pytest.mark.parametrize("name", ["sd3-full", "sd3-lora", "lm-7b-full", "lm-7b-lora"])
@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["train.micro_batch=2", "train.activation_checkpointing=true"],
        ["train.activation_checkpointing=false", "train.sharding=none"],
        ["train.optimizer=adafactor", "train.sharding=auto"],
    ],
    ids=" ".join,
)
def test_the_planner_gives_up_memory_in_the_trainers_order(name, settings):
    recipe = load_recipe(name, settings)
    workload = recipe_workload(recipe, spec_of(recipe).shape(recipe, offline=True), offline=True)
    for each_node, nodes in ((1, 1), (4, 1), (8, 2)):
        planners = fit_policy(workload, Layout(CARDS["A100"], each_node, nodes))
        trainers = FitPolicy.of(recipe, each_node, nodes)
        for state in (1e9, 1e11, 1e12):
            assert list(planners.plans(state, 40e9, full_load)) == list(trainers.plans(state, 40e9, full_load))


def test_a_state_that_crowds_a_gpu_is_sharded_before_activations_are_recomputed():
    settings = {each.gpus: each.settings for each in plan_record("sd3-full", gpu="A100").options}
    assert (settings[1].shards, settings[1].checkpointing) == (1, True)
    assert (settings[2].shards, settings[2].checkpointing) == (2, False)


def test_the_planner_ranks_whatever_offers_it_is_handed():
    dear, cheap = (Offer("any", f"at-{price}", "here", False, price, CARDS["H100"]) for price in (3, 2))
    small = Offer("any", "small", "here", False, 0.1, CARDS["T4"])
    options = rank(counted_workload("3B"), [small, dear, cheap])
    assert [(each.offer, each.fits) for each in options] == [(cheap, True), (dear, True), (small, False)]


def test_a_run_that_cannot_fit_is_refused_even_in_a_dry_run():
    settings = ["train.sharding=none", "compute.gpu=T4", "compute.processes=auto"]
    said = runs.invoke("train", "--recipe=lm-7b-full", "--on=aws", "--dry-run=out", sets=settings, ok=False).stderr
    assert "does not fit g4dn" in said
    assert not Path("out").exists()


def test_with_no_machine_named_the_planner_chooses():
    small, large = (
        load_recipe(name, ["compute.gpu=any", "compute.processes=auto"]) for name in ("classifier", "lm-7b-full")
    )
    assert MachineChoice.of(small, offline=True).machines(AzureBackend)[0].gpu == "T4"
    assert MachineChoice.of(large, offline=True).machines(AzureBackend)[0].gpus > 1


@pytest.mark.parametrize(
    ("name", "card"),
    [("NVIDIA A100-SXM4-40GB", "A100"), ("NVIDIA A100 80GB PCIe", "A100-80"), ("NVIDIA GeForce RTX 4090", "RTX4090")],
)
def test_a_drivers_name_for_a_gpu_is_known(name, card):
    assert card_in(name).name == card


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"params": "7"}, "7B"),
        ({"params": "-1B"}, "--params"),
        ({"gpu": "A1000"}, "Did you mean A100"),
        ({"gpus": "0"}, "--gpus"),
        ({"on": "azur"}, "Did you mean azure"),
    ],
)
def test_a_bad_flag_is_named(flags, said):
    with pytest.raises(SpotfitError, match=said):
        plan(**{"params": "7B"} | flags)
