"""The estimates of a step beside its peer's."""

import re
import subprocess
import sys

import pytest

from tests.support.dataless_gpu.backend import why_not
from tests.support.runs import ROOT


@pytest.mark.slow
@pytest.mark.skipif(bool(why_not()), reason=str(why_not()))
def test_both_sides_do_the_same_arithmetic_and_the_peer_has_flash_attention():
    command = [sys.executable, "-m", "benchmarks.roofline", "--step=lm-125m", "--kernels=99"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    own, peer = done.stdout.split("| transformers |")

    def matmul_milliseconds(rows):
        return sum(map(float, re.findall(r"\| (?:mm|addmm_?) \(\w+\)[| ]+([\d.]+)", rows)))

    # 6 operations for each of 135M weights and 9,600 tokens, at 700 TFLOP/s.
    assert 10 < matmul_milliseconds(own) < 14
    assert 10 < matmul_milliseconds(peer) < 14
    assert "flash_attention_backward (bfloat16)" in peer
