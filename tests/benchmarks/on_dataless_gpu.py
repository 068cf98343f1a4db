"""Prints what test_fit.py wants to know of the data-less GPU, which needs a process of its own."""

import json
import sys
from pathlib import Path

from tests.support.dataless_gpu.backend import restart_with_backend


def refusals(torch, machine):
    def error_of(action):
        try:
            action()
        except RuntimeError as error:
            return str(error)
        return ""

    half = torch.ones(99, 99, dtype=torch.float16, device="cuda")
    (dispatch := torch.utils._python_dispatch._get_current_dispatch_mode()).has_ampere = False
    on_t4 = error_of(lambda: half.bfloat16() @ half.bfloat16())
    dispatch.has_ampere = True
    return {
        "mixed dtypes": error_of(lambda: half @ half.float()),
        "mixed devices": error_of(lambda: half + torch.ones(99)),
        "bf16 on a T4": on_t4,
        "too much": error_of(lambda: torch.empty(machine.counter("capacity").value, device="cuda")),
    }


def main(folder):
    import torch

    from benchmarks.by_hand import made_up_batch, stepper_by_hand
    from benchmarks.real_size import real_size_recipe
    from spotfit.planning.cards import CARDS
    from tests.support.dataless_gpu import machine
    from tests.support.dataless_gpu.runs_on_it import watch_passes
    from train.engine import fit_keeper
    from train.engine.stepper import Signals

    def gb_added_by(action):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        action()
        return (torch.cuda.max_memory_allocated() - before) / 1e9, (torch.cuda.memory_allocated() - before) / 1e9

    recipe, card = real_size_recipe("sd3-lora", folder, folder, is_hollow=True), CARDS["H100"]
    meter = machine.plug_in(card)
    seen, waits = {"refused": refusals(torch, machine)}, watch_passes(meter)
    stepper, batch = stepper_by_hand(recipe, machine.described(card), folder, epochs=9), made_up_batch(recipe)
    task = stepper.task
    with task.blocks[3].register_forward_hook(lambda block, inputs, outputs: outputs[1].sum().item() and None):
        stepper.step(batch, 1, Signals())
    seen["waits in a pass"] = waits.total()
    seen["GB that one picture adds"] = gb_added_by(lambda: task.vae.posteriors([batch.samples[0].pixels()]))[0]
    added, kept = gb_added_by(lambda: task.text.encode(["a"] * 256))
    seen |= {"GB that 256 captions add": added, "GB that the text encoders keep": kept}

    task.end_epoch()
    meter.reset()
    torch.cuda.reset_peak_memory_stats()
    stepper.step(batch, 2, Signals())
    norms = (each for each in meter.launched if "layer_norm" in each.name and meter.launched[each] > 1)
    seen["dtypes of the blocks' norms"] = sorted({each.dtype for each in norms})
    seen |= {"step GB": round(torch.cuda.max_memory_allocated() / 1e9, 1), "step ms": meter.total("seconds") * 1000}

    fit_keeper.FIRST_PAUSE = 2
    for name, steps_held in (("micro-batches", 2), ("micro-batches if it never leaves", 9)):
        stepper.keeper, seen[name] = fit_keeper.FitKeeper(stepper.session, task.device, stepper.ranks, "none"), []
        for step in range(1, 7):
            machine.counter("capacity").value = 10**10 if step <= steps_held else int(card.room)
            seen[name].append(stepper.step(batch, step, Signals()).fit_figures["micro_batch"])
    print(json.dumps(seen))


if __name__ == "__main__":
    restart_with_backend()
    main(Path(sys.argv[1]))
