import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spotfit.specs.fit_policy import Fit, FitPolicy, Load, MemoryPlan
from tests.support import data, runs
from tests.support.texts import CLASSIFIER, LANGUAGE, chats, column, jsonl, labelled, small_model
from train.data.batch_loader import Sample, SampleId
from train.engine.fit_keeper import FitKeeper
from train.engine.ranks import Ranks
from train.engine.stepper import Stepper
from train.gpu.device import Device
from train.language.micro_batches import by_length, packs, padded_tokens
from train.session import Progress, Session


@pytest.fixture(autouse=True)
def pictures():
    data.shards("shards", [8], ((32, 32),))


def out_of_memory_unless(monkeypatch, fits):
    """`fits` gets the step and the stepper. Returns the steps at which memory ran out."""
    gradients, failures = Stepper._own_gradients, []

    def failing(stepper, batch, step):
        sums = gradients(stepper, batch, step)
        if not fits(step, stepper):
            failures.append(step)
            raise torch.OutOfMemoryError("CUDA out of memory")
        return sums

    monkeypatch.setattr(Stepper, "_own_gradients", failing)
    return failures


def test_the_micro_batch_grows_back_and_a_resume_at_any_point_ends_the_same(monkeypatch):
    out_of_memory_unless(monkeypatch, lambda step, stepper: step > 3 or stepper.load.samples == 1)
    unbroken = runs.train("name=unbroken", "train.steps=12")
    assert column(unbroken, "micro_batch") == [1] * 9 + [2, 4, 4]
    for steps in (5, 9, 10, 12):
        resumed = runs.train(f"train.steps={steps}")
    runs.assert_same_run(resumed, unbroken)


def test_memory_that_does_not_return_is_tried_less_and_less_often(monkeypatch):
    monkeypatch.setattr("train.engine.fit_keeper.FIRST_PAUSE", 1)
    failures = out_of_memory_unless(monkeypatch, lambda step, stepper: stepper.load.samples <= 2)
    run = runs.train("train.steps=12")
    assert failures == [1, 3, 8]
    runs.assert_same_run(run, runs.train("name=wanted", "train.steps=12", "train.micro_batch=2"))


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("task", ["pictures", "language"])
def test_only_as_many_blocks_as_needed_are_recomputed_and_no_bit_changes(task, method, monkeypatch):
    settings, passes = ["train.micro_batch=4", "train.steps=2", f"train.method={method}"], []
    if task == "language":
        jsonl(chats())
        settings += [*LANGUAGE, f"model={small_model('llama', num_hidden_layers=4)}"]
    wanted, create = runs.train("name=wanted", *settings), Stepper.__init__

    def counting(stepper, task, *others):
        create(stepper, task, *others)
        for number, block in enumerate(task.blocks):
            layer = getattr(block, "attn", None) or block.self_attn
            first = getattr(layer, "to_k", None) or layer.k_proj
            first.register_forward_pre_hook(lambda *_, number=number: passes.append(number))

    def fits(step, stepper):
        last[:] = [passes.count(number) == 2 for number in range(len(stepper.task.blocks))]
        passes.clear()
        return sum(last) >= len(last) / 2

    last = []
    monkeypatch.setattr(Stepper, "__init__", counting)
    monkeypatch.setattr(Stepper, "step", lambda *given, step=Stepper.step: passes.clear() or step(*given))
    out_of_memory_unless(monkeypatch, fits)
    runs.assert_same_run(runs.train(*settings), wanted)
    assert last == ([True, True, False, False] if task == "language" else [True, False])


@pytest.mark.parametrize(("task", "rows", "budget"), [(LANGUAGE, chats(), 256), (CLASSIFIER, labelled(48), 128)])
def test_the_micro_batch_of_text_is_a_budget_of_tokens(task, rows, budget, monkeypatch):
    jsonl(rows)
    settings = (*task, "train.batch_size=6", "train.epochs=2")
    out_of_memory_unless(monkeypatch, lambda step, stepper: stepper.load.tokens <= 150)
    run = runs.train(*settings, "train.epochs=1")
    assert column(run, "micro_batch_tokens")[-1] == budget
    assert max(column(run, "micro_batch")) > 1
    assert not any(column(run, "checkpointing"))
    runs.assert_same_run(runs.train(*settings), runs.train(*settings, "name=unbroken"))


@given(st.lists(st.integers(1, 300), min_size=1, max_size=20), st.integers(1, 20), st.integers(1, 600))
def test_only_a_sample_by_itself_goes_over_the_budget(sizes, most, budget):
    samples = [Sample(slot=slot, id=SampleId("", ""), weight=1, size=size) for slot, size in enumerate(sizes)]
    fit = Fit(most, tokens=budget)
    ways = [
        (packs(samples, fit, 10**9), lambda group: sum(each.size for each in group)),
        (by_length(samples, fit, torch.device("cuda")), padded_tokens),
    ]
    for groups, tokens_in in ways:
        assert sorted(each.slot for group in groups for each in group) == list(range(len(sizes)))
        assert all(len(group) == 1 or (1 < len(group) <= most and tokens_in(group) <= budget) for group in groups)


@pytest.mark.parametrize("length", [None, 700])
@pytest.mark.parametrize("batch_size", [1, 5, 32])
def test_all_that_is_given_up_can_be_taken_back(batch_size, length):
    def load_of(fit):
        samples = min(fit.micro_batch, max(1, fit.tokens // length)) if fit.tokens else fit.micro_batch
        return Load(samples, length and samples * length)

    policy = FitPolicy(batch_size, can_park=True)
    *_, (fit, _) = policy.plans(0, None, load_of)
    assert (load_of(fit).samples, fit.checkpointing, fit.parks_frozen) == (1, 1, True)
    while larger := policy.before(fit, length or 0):
        fit = larger
    assert fit == policy.first_fit()


@pytest.mark.parametrize(("saved_in", "wanted"), [(2, Fit(1)), (3, Fit(2))])
def test_of_a_checkpoints_fit_and_a_restarts_the_later_holds(saved_in, wanted):
    def keeper(attempt):
        refit = {"refit": MemoryPlan(Fit(1), "none"), "refit_attempt": 2}
        session = Session.model_construct(
            recipe=runs.recipe(), processes=1, progress=Progress(), attempt=attempt, **refit
        )
        return FitKeeper(
            session, Device(torch.device("cpu"), torch.float32, True), Ranks(runs.new_accelerator()), "none"
        )

    (grown := keeper(saved_in)).fits = [Fit(2)]
    (resumed := keeper(4)).load_state(grown.state())
    assert resumed.fit == wanted
