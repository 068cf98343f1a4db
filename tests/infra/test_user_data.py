"""The supervisor as it travels."""

import ast

import pytest

from spotfit.paths import BUNDLE
from spotfit.remote.boot_script import without_remarks


def code_of(source):
    """The syntax tree, less every statement that is only a constant."""
    tree = ast.parse(source, feature_version=(3, 8))
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            node.body = [
                each
                for each in node.body
                if not isinstance(getattr(each, "value", None), ast.Constant) or not isinstance(each, ast.Expr)
            ]
    return ast.dump(tree)


@pytest.mark.parametrize("path", sorted(BUNDLE.glob("infra/vm/*.py")), ids=lambda path: path.name)
def test_only_comments_and_docstrings_are_left_out(path):
    packed = without_remarks(source := path.read_text())
    assert code_of(packed) == code_of(source)
    assert '"""' not in packed
