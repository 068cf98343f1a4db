"""What stays on the user's machine, and that the user's words stay words."""

import json
import os
import pickle
from html import unescape
from pathlib import Path

import pytest
from huggingface_hub import ModelCard, constants
from hypothesis import example, given
from hypothesis import strategies as st

from spotfit.errors import SpotfitError
from spotfit.publishing.markdown import block, inline, printable, table
from spotfit.runfolder.layouts import Layout
from spotfit.runfolder.picture_labels import labelled_png
from spotfit.runfolder.stored_previews import write_previews
from tests.support import data, texts
from tests.support.hub.publisher import NAME, card_of, publish, rendered, run_its_code, stored_run
from tests.support.hub.stand_in import WRITE_TOKEN, front_matter

SCRIPT = ("task=script", "model=none")
PICTURE_LORA = {"pytorch_lora_weights.safetensors": b"\0"}
ODD = 'a: "b"\n---\n# c <img src=x> ``` | [d](e) \\'


def reply(prompt, text="Yes."):
    return json.dumps({"prompt": prompt, "reply": text, "stopped": True}).encode()


def picture(prompt):
    return labelled_png(data.picture(0, (16, 16)), prompt)


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ({}, ["listed", "patient"]),
        ({"public": True}, ["listed"]),
        ({"public": True, "previews": "all"}, ["listed", "patient"]),
        ({"previews": "none"}, []),
    ],
)
@pytest.mark.parametrize("is_text", [True, False])
def test_previews_quote_the_data_in_public_only_on_request(hub, caplog, flags, shown, is_text):
    """The second was made before the recipe listed its prompts."""
    settings, make, kind = (texts.LANGUAGE, reply, "json") if is_text else ((), picture, "png")
    run = stored_run({"config.json": b"{}"} if is_text else PICTURE_LORA, *settings, "preview.prompts=[listed, two]")
    write_previews(run.store, 3, {f"0.{kind}": make("listed"), f"1.{kind}": make("patient")})
    write_previews(run.store, 2, {f"0.{kind}": make("listed earlier")})
    publish(**flags)
    everything = b"".join(hub.repos[NAME].files.values())
    assert [word for word in ("listed", "patient", "earlier") if word.encode() in everything] == shown
    assert ("your data" in caplog.text) == bool(shown)


def test_a_card_that_is_kept_keeps_its_pictures(hub):
    write_previews(stored_run(PICTURE_LORA).store, 3, {"0.png": picture("a cat")})
    publish()
    stored_run(PICTURE_LORA, step=4)
    publish(card="keep")
    assert "previews/0.png" in hub.repos[NAME].files
    publish()
    assert "previews/0.png" not in hub.repos[NAME].files


def test_a_trigger_and_a_prompt_stay_text_and_lose_what_is_private(hub):
    run = stored_run(PICTURE_LORA, f"data.trigger={ODD}")
    prompt = f"{ODD} {os.getcwd()}/a.png s3://other/b {WRITE_TOKEN} \x1b[2J"
    write_previews(run.store, 3, {"0.png": picture(prompt)})
    publish()
    keys, page = ModelCard(card_of(hub)).data.to_dict(), rendered(card_of(hub))
    assert keys["instance_prompt"] == ODD
    assert keys["widget"][0]["text"] == f"{ODD} [hidden] [hidden] [hidden] \\x1b[2J"
    assert (page.count("<img"), page.count("<h1"), page.count("<a "), page.count("<hr")) == (1, 1, 0, 0)
    assert b"s3://" not in b"".join(hub.repos[NAME].files.values())
    compile(unescape(page.partition('language-python">')[2].partition("</code>")[0]), "card", "exec")


@given(st.text(st.sampled_from("a `|\\*_<>&#[]()$~\n\x1b\ud800é")))
@example("__a__")
def test_any_text_is_shown_as_it_is(text):
    cell = rendered("\n---\n" + table(["h"], [[inline(text)]])).partition("<td><code>")[2].rpartition("</code></td>")[0]
    assert "<" not in cell and unescape(cell) == printable(text)
    code = rendered(f"\n---\n{block(text)}").removeprefix('<pre><code class="language-text">')
    assert unescape(code.removesuffix("\n</code></pre>\n")) == printable(text)


def test_a_scripts_model_goes_without_its_logs_checkpoints_and_paths(hub, caplog):
    arguments = {"out": "/mnt/disk/spotfit-scratch/out", "data": ["gs://mine/rows"], "rate": 0.1, "unit": "/s"}
    kept = {"final/state.pt": b"\0", "args.json": json.dumps(arguments).encode(), "vocab.txt": b"/home/a\n"}
    left = ["README.md", "train.log", "training_args.bin", ".env", "checkpoint-3/model.bin", "wandb/a/b.yaml"]
    layout = Layout(links={"best.pt": "final/state.pt", "latest": "final", "outside": "/etc/hostname"})
    run = stored_run(kept | dict.fromkeys(left, os.getcwd().encode()), *SCRIPT, layout=layout)
    run.store.write("metrics.jsonl", b'{"step": 2, "eval_bleu": 0.25, "eval_runtime": 9}\n{"step": 3, "loss": 1.5}\n')
    publish()
    assert "Leaving out .env, README.md, checkpoint-3/, latest, outside, train.log, training_args.bin" in caplog.text
    assert "| `eval_bleu` | 0.25 |" in card_of(hub) and "| `loss` | 1.5 |" in card_of(hub)
    assert "runtime" not in card_of(hub)
    folder = Path(run_its_code(card_of(hub))["folder"])
    assert sorted(path.name for path in folder.glob("[a-z]*")) == ["args.json", "best.pt", "final", "vocab.txt"]
    assert json.loads((folder / "args.json").read_text()) == arguments | {"out": None, "data": [None]}


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (lambda: f"my token is {WRITE_TOKEN}".encode(), "a secret"),
        (lambda: pickle.dumps({"key": WRITE_TOKEN, "zero": b"\0"}), "a secret"),
        (lambda: pickle.dumps({"data": f"{os.getcwd()}/shards", "zero": b"\0"}), "the place /"),
        (lambda: b"read s3://company/rows.csv", "the place s3://company"),
    ],
)
def test_a_file_that_holds_something_private_stops_it(hub, monkeypatch, content, found):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", "token")  # as `hf auth login` leaves it
    Path("token").write_text(WRITE_TOKEN)
    stored_run({"model.pt": b"\0", "notes": content()}, *SCRIPT)
    with pytest.raises(SpotfitError, match=f"notes holds {found}") as raised:
        publish()
    assert hub.repos == {} and WRITE_TOKEN not in str(raised.value)
    publish(leave_out=["notes"])
    assert "model.pt" in hub.repos[NAME].files


def test_a_word_in_a_template_is_not_taken_for_the_folder_of_that_name(hub):
    files = {"config.json": b"{}", "chat_template.jinja": b"<content>{{ messages[0].content }}</content>"}
    stored_run(files, *texts.LANGUAGE, "compute.scratch=/content")
    publish()
    assert hub.repos[NAME].files["chat_template.jinja"] == files["chat_template.jinja"]


@pytest.mark.parametrize(
    ("card", "licence"),
    [("license: mit", "mit"), ("license: unknown", None), ("license: {a: b}", None), ("tags: [mit]", None)],
)
@pytest.mark.parametrize("model", ["maker/base", "./folder"])
def test_the_licence_is_the_base_cards_or_else_unknown(hub, card, licence, model):
    data.files("folder", files := {"README.md": f"---\n{card}\n---\n".encode()})
    hub.add("maker/base", files)
    stored_run({"config.json": b"{}"}, *texts.LANGUAGE, f"model={model}")
    publish()
    assert front_matter(card_of(hub)).get("license") == licence
    assert ("is unknown" in card_of(hub)) == (licence is None)
