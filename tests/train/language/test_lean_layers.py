import sys
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.texts import small_model
from train.language.lean_layers import ROTATE, use_lean_layers

GROUPED = {"num_key_value_heads": 2, "head_dim": 8}


@pytest.mark.parametrize(
    ("family", "settings", "has_lean_norms", "has_lean_rotation"),
    [
        ("qwen2", GROUPED, True, True),
        ("qwen3", GROUPED, True, True),
        ("olmo2", GROUPED, True, True),
        ("phi3", {"partial_rotary_factor": 0.5}, True, True),
        ("gpt_neox", {}, True, True),
        ("gemma2", GROUPED, False, True),  # its norms multiply by 1 + weight
        ("cohere", {}, False, False),  # its norms subtract the mean, and it turns neighbours
    ],
)
def test_only_the_usual_forms_are_replaced_and_results_stay(family, settings, has_lean_norms, has_lean_rotation):
    model = AutoModelForCausalLM.from_pretrained(small_model(family, **settings))
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    source = sys.modules[type(model).__module__]
    if isinstance(rotate := getattr(source, ROTATE), partial):  # an earlier test has replaced it
        setattr(source, ROTATE, rotate.args[0])
    ids, kinds = torch.randint(2, 250, (2, 13)), [type(each) for each in model.modules()]

    def results():
        output = model(ids, labels=ids)
        return output.logits, torch.autograd.grad(output.loss, list(model.parameters()))

    wanted = results()
    use_lean_layers(model)
    torch.testing.assert_close(results(), wanted, rtol=1e-3, atol=1e-5)
    assert (kinds != [type(each) for each in model.modules()]) == has_lean_norms
    assert isinstance(getattr(source, ROTATE), partial) == has_lean_rotation
