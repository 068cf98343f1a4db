import json
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.recipe.changes import altering_changes
from spotfit.recipe.loader import load_recipe

TEMPLATE = "{% for m in messages %}\n{{ m.content }} é{% endfor %}\n"


def loaded(value):
    Path("project").mkdir(exist_ok=True)
    Path("project/a.yaml").write_text("task: causal-lm\nmodel: tiny\ndata: {source: rows.jsonl}")
    return load_recipe("project/a.yaml", [f"data.chat_template={value}"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat.jinja", TEMPLATE.encode()),
        ("chat.txt", TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tokenizer_config.json", json.dumps({"chat_template": TEMPLATE}).encode()),
    ],
)
def test_a_file_beside_the_recipe_is_read_into_it_and_a_resume_sees_it_change(name, content):
    assert loaded(TEMPLATE).data.chat_template == TEMPLATE
    Path("project", name).write_bytes(content)
    before = loaded(name)
    assert before.data.chat_template == TEMPLATE
    Path("project", name).write_bytes(content.replace(b"content", b"role"))
    assert altering_changes(before, loaded(name)) == ["data.chat_template is another template now"]


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("chat.jinj", r"no file .*chat\.jinj\. Did you mean chat\.jinja"),
        ("chatml", "is no template, and there is no file"),
        ("x" * 300, "is no template, and there is no file"),
        ("chat.jinja", "holds no template"),
        ("s3://bucket/chat.jinja", "is an address"),
    ],
)
def test_a_value_that_is_no_template_is_refused(value, said):
    Path("project").mkdir()
    Path("project/chat.jinja").write_text("Hello")
    with pytest.raises(SpotfitError, match=said):
        loaded(value)
