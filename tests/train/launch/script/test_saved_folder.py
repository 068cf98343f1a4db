import logging
import os
import shutil
from pathlib import Path

import pytest

from spotfit.errors import TransientError
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.pull import pull_run
from spotfit.runfolder.soundness import checked_status
from tests.support import runs
from tests.support.scripts import run_script, without_accelerate
from tests.support.trees import described

ODD = f"""
sys.path.insert(0, {str(runs.ROOT)!r})  # before any installed package that is also called tests
from tests.support.trees import described, write_odd_tree
if not os.listdir(out):
    write_odd_tree(out)
    (out / "away").symlink_to("/")
    (out / "absolute").symlink_to("step-100")
    (project / "written").write_text(ascii(described(out)))
    (out / "absolute").unlink()
    (out / "absolute").symlink_to(out / "step-100")
    os.mkfifo(out / "pipe")
    sys.exit(75)
assert described(out) == eval((project / "written").read_text())
"""


@pytest.fixture(autouse=True)
def _directly(monkeypatch):
    without_accelerate(monkeypatch)


def assert_comes_back(output, caplog):
    with pytest.raises(TransientError, match="by the script"):
        run_script(ODD, f"output={output}")
    assert "cannot be saved: pipe in" in caplog.text
    assert "without what they point to: away in" in caplog.text
    shutil.rmtree("scratch")
    run_script(ODD, f"output={output}")
    run, written = RunFolder(f"{output}/run"), eval(Path("written").read_text())
    assert described(pull_run(run, Path("pulled"), everything=True) / "model") == written
    assert described(export_snapshot(run, "best", "exported")) == written
    return written


def test_what_a_script_wrote_comes_back_as_it_was_written(caplog):
    assert assert_comes_back("runs", caplog) == described("runs/run/model")
    assert os.stat("runs/run/model/run.sh").st_nlink == 1  # damage to it spares the checkpoint
    for lost in ("status.json", "model/run.sh", "model/latest"):
        os.unlink(f"runs/run/{lost}")
    run_script(ODD)
    assert described("runs/run/model") == eval(Path("written").read_text())
    assert len(os.listdir("runs/run/attempts")) == 2


@pytest.mark.slow
def test_what_a_script_wrote_comes_back_from_a_bucket(s3_bucket, caplog):
    assert "latest" in assert_comes_back(s3_bucket, caplog)


def test_state_in_a_text_file_beside_a_dangling_link_survives_a_kill():
    script = """
    if not os.listdir(out):
        (out / "state.txt").write_text("7")
        wait_for_save(1)
        (out / "latest").symlink_to("nowhere")
        wait_for_save(2)
        os.kill(os.getpid(), signal.SIGKILL)
    assert ((out / "state.txt").read_text(), os.readlink(out / "latest")) == ("7", "nowhere")
    """
    with pytest.raises(TransientError, match="was killed"):
        run_script(script)
    run_script(script)
    assert runs.status("runs/run")["state"] == "finished"


def test_what_a_link_into_scratch_points_to_outlives_the_machine():
    script = """
    (best := Path(os.environ["SPOTFIT_SCRATCH"], "best")).mkdir()
    (best / "weights").write_text("7")
    (out / "best").symlink_to(best)
    (out / "weights").symlink_to(best / "weights")
    """
    run_script(script)
    shutil.rmtree("scratch")
    assert Path("runs/run/model/best/weights").read_text() == Path("runs/run/model/weights").read_text() == "7"


@pytest.mark.parametrize("files", [["state"], ["state", "manifest.json"]])
def test_a_removed_model_is_restored_without_running_the_script(files):
    script = f"for name in {files}: (out / name).write_text(str(time.time()))"
    run_script(script)
    written = described("runs/run/model")
    for name in files:
        os.unlink(f"runs/run/model/{name}")
    assert checked_status(RunFolder(os.path.abspath("runs/run"))).state == "interrupted"
    run_script(script)
    assert described("runs/run/model") == written


def test_a_checkpoint_from_before_there_were_layouts_is_restored():
    with pytest.raises(TransientError):
        run_script("(out / 'state').write_text('7'); sys.exit(75)")
    (name,) = (run := RunFolder("runs/run")).committed("checkpoints")
    run.write_manifest(name, Manifest(step=0, files=run.read_manifest(name).files))
    run_script("")
    assert Path("runs/run/model/state").read_text() == "7"


def test_a_failed_save_is_said_at_once_and_tried_again(caplog):
    logging.getLogger("spotfit").addHandler(said := logging.FileHandler("said"))
    script = """
    (in_the_way := project / "runs/run/checkpoints").touch()
    (out / "state").write_text("1")
    wait_for(lambda: "A save failed" in (project / "said").read_text())
    in_the_way.unlink()
    wait_for_save()
    """
    run_script(script)
    said.close()
    assert caplog.text.count("A save failed") == 1
    assert "Not a directory" in caplog.text


def test_a_run_whose_last_save_failed_has_not_finished():
    with pytest.raises(TransientError, match=r"could not be saved.\n.*Not a directory"):
        run_script("(project / 'runs/run/checkpoints').touch()")
    assert runs.status("runs/run")["state"] == "interrupted"
    assert not Path("runs/run/model").exists()


def test_a_run_has_not_finished_while_something_still_writes_its_files(monkeypatch):
    copy = shutil.copyfile

    def overtaken(source, target):
        copy(source, target)
        with open(source, "a") as file:
            file.write("more")

    monkeypatch.setattr(shutil, "copyfile", overtaken)
    monkeypatch.setattr("train.launch.script.saved_folder.LAST_TRIES", 1)
    with pytest.raises(TransientError, match="still writing weights"):
        run_script("(out / 'weights').touch()")
    assert not Path("runs/run/model").exists()
