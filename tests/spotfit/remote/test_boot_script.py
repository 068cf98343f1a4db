"""The supervisor as it travels."""

import ast
import dis
import inspect
import subprocess
import sys

import pytest

from spotfit.paths import BUNDLE, PACKAGE
from spotfit.remote.boot_script import PROVIDER_MODULES, supervisor_sources
from spotfit.remote.minifier import minified, with_short_locals
from tests.support import data

SOURCES = [*sorted(BUNDLE.glob("infra/vm/*.py")), PACKAGE / "remote/protocol.py"]


def code_of(source):
    """The syntax tree as Python 3.8 reads it, less annotations, `from` imports, and statements that do nothing."""

    def does_nothing(statement):
        is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return is_constant or isinstance(statement, ast.Pass | ast.ImportFrom)

    tree = ast.parse(source, feature_version=(3, 8))
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            node.body = [each for each in node.body if not does_nothing(each)]
        for field in {"annotation", "returns"} & set(node._fields):
            setattr(node, field, None)
    return ast.dump(tree)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_only_what_readers_need_is_left_out(path):
    packed = minified(source := path.read_text())
    assert code_of(packed) == code_of(source)
    assert '"""' not in packed
    assert "->" not in packed


def test_texts_keep_their_spaces_and_only_imports_that_are_used_stay():
    source = (
        "from typing import Any, NamedTuple\n"
        "class Pair(NamedTuple):  # é\n"
        "    'A docstring.'\n"
        "    left: Any = 'é  # ->'\n"
        "def shown(pair: Pair = Pair(),\n"
        "          width: int = 9) -> Any:\n"
        "    return f'{pair.left:>{width}} {{ }}' if width else 'no'\n"
    )
    assert minified(source).splitlines() == [
        "from typing import NamedTuple",
        "class Pair(NamedTuple):",
        " left:object='é  # ->'",
        "def shown(pair=Pair(),width=9):",
        " return f'{pair.left:>{width}} {{ }}'if width else 'no'",
    ]


def steps_of(code):
    """The instructions of some code and of all in it, with each local variable as the place of its first use."""
    seen, steps = {}, []
    for step in dis.get_instructions(code):
        if step.opname in ("MAKE_CELL", "LOAD_CLOSURE"):  # these are ordered by name
            continue
        if inspect.iscode(step.argval):
            steps.append(steps_of(step.argval))
        elif step.opcode in (*dis.haslocal, *dis.hasfree):
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            steps.append((step.opname, [seen.setdefault(name, len(seen)) for name in names]))
        else:
            steps.append((step.opname, step.argval))
    return steps


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="its compiler lists a class's attributes by the name `self`")
def test_short_local_names_leave_the_program_as_it_is():
    package = {path.name: minified(path.read_text()) for path in SOURCES}
    for name, short in with_short_locals(package).items():
        assert steps_of(compile(short, name, "exec")) == steps_of(compile(package[name], name, "exec")), name


def test_a_name_that_another_module_passes_by_keyword_stays():
    package = {"one": "def show(text,width):\n return f'{text:>{width}}'\n", "other": "show('',width=9)\n"}
    assert with_short_locals(package)["one"] == "def show(a,width):\n return f'{a:>{width}}'\n"


@pytest.mark.parametrize("provider", PROVIDER_MODULES)
def test_each_providers_package_needs_only_the_standard_library(provider):
    sources = supervisor_sources(provider)
    assert [name for name in PROVIDER_MODULES if f"{name}.py" in sources] == [provider]
    data.files("vm", sources)
    modules = ", ".join(f"vm.{name.removesuffix('.py')}" for name in sources)
    subprocess.run([sys.executable, "-ES", "-c", f"import {modules}"], check=True)
