import re
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError, TransientError
from spotfit.report.history import History
from spotfit.report.page import report_page
from spotfit.runfolder.folder import RunFolder
from tests.support import data, runs
from tests.support.scripts import run_script, without_accelerate

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def ending(code, *overrides):
    """The run's state and reason, once they have been checked against the command's error."""
    try:
        run_script(code, *overrides)
        state = "finished"
    except SpotfitError as error:
        state = "interrupted" if isinstance(error, TransientError) else "failed"
    status = runs.status("runs/run")
    assert status["state"] == state
    assert Path("runs/run/model").exists() == (state == "finished")
    return f"{state}: {status['reason']}"


@pytest.mark.parametrize(
    ("code", "wanted"),
    [
        ("os._exit(3)", ("failed", "exit status 3.")),
        ("os._exit(137)", ("failed", "exit status 137.")),
        ("os._exit(0)", ("finished", "")),
        ("os._exit(75)", ("interrupted", "the script")),
        ("sys.exit('no caf\\udce9')", ("failed", "ended with no caf\\udce9.")),
        ("sys.exit('')", ("failed", "exit status 1.")),
        ("os.execlp('sh', 'sh', '-c', 'exit 4')", ("failed", "exit status 4.")),
        ("import atexit; atexit.register(os._exit, 5)", ("failed", "exit status 5.")),
        ("os.wait() if os.fork() else sys.exit(6)", ("finished", "")),
        ("import threading; threading.Timer(999, print).start(); 1 / 0", ("failed", "ZeroDivisionError")),
        (KILL, ("interrupted", "was killed")),
        (f"import atexit; atexit.register(lambda: {KILL})", ("interrupted", "was killed")),
    ],
)
def test_a_run_ends_as_its_script_did(code, wanted, monkeypatch):
    without_accelerate(monkeypatch)
    said = ending(code)
    assert said.startswith(wanted[0])
    assert wanted[1] in said


@pytest.mark.slow
@pytest.mark.parametrize(("code", "wanted"), [("os._exit(3)", "failed.*status 3"), (KILL, "interrupted.*was killed")])
def test_the_process_that_ended_first_is_the_cause(code, wanted):
    script = f"""
    import torch.distributed as group
    group.init_process_group("gloo")
    group.barrier()
    if group.get_rank() == 1:
        {code}
    group.barrier()
    """
    assert re.match(wanted, ending(script, "compute.processes=2"))


def test_odd_lines_of_metrics_are_left_out_with_one_warning(monkeypatch, caplog):
    without_accelerate(monkeypatch)
    script = r"""
    metrics = Path(os.environ["SPOTFIT_METRICS"])
    odd = [b"[1]", b"null", b"\xff\0", b'{"step": "x"}', b'{"step": -1}', b'{"step": 1e30}', b"[" * 10**5, b"x" * 3**13]
    sound = [b'{"step": 0, "loss": 1e999}', b'{"step": null, "loss": 1' + b"0" * 400 + b"}", b""]
    metrics.write_bytes(b"\n".join(odd + sound))
    joined = project / "runs/run/metrics.jsonl"
    wait_for(lambda: joined.exists() and joined.read_text().count("\n") == 2)
    metrics.unlink()
    metrics.write_text('{"step": 2, "loss": 0.5}')
    """
    assert ending(script).startswith("finished")
    logged = [(line["step"], line["loss"]) for line in runs.lines("runs/run/metrics.jsonl")]
    assert logged == [(0, None), (1, None), (2, 0.5)]
    assert caplog.text.count("is left out") == 1
    assert b"0.5" in report_page([History(RunFolder("runs/run")).read()])


def test_downloaded_data_that_was_damaged_in_scratch_is_fetched_again(monkeypatch, web):
    without_accelerate(monkeypatch)
    script = """
    data = Path(os.environ["SPOTFIT_DATA"])
    assert data.read_text() == "a,b"
    data.write_text("a,c")
    sys.exit(75)
    """
    data.files("site", {"rows.csv": "a,b"})
    web.serve("site")
    source = f"data.source={web.url}/rows.csv"
    assert [ending(script, source) for _ in range(2)] == ["interrupted: the script"] * 2


def test_a_script_can_split_and_glob_its_data_paths_whatever_the_project_is_called(monkeypatch):
    without_accelerate(monkeypatch)
    data.files("Cats: [v2]", {"rows/a.csv": "a", "b.csv": "b", "more/c.csv": "c"})
    monkeypatch.chdir("Cats: [v2]")
    script = """
    found = [Path(path).name for each in os.environ["SPOTFIT_DATA"].split(":") for path in glob.glob(each)]
    assert found == ["a.csv", "b.csv", "more"], found
    """
    assert ending(script, "data.source=[rows/*.csv, b.csv, more]").startswith("finished")
