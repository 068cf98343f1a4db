"""Who may know a task's name, and what modules are called."""

import ast
import re
from collections import Counter
from pkgutil import resolve_name

from spotfit.recipe.task_registry import TASKS
from tests.support.runs import ROOT

PACKAGES = [ROOT / name for name in ("spotfit", "train", "infra")]
MODULES = [path for package in PACKAGES for path in package.rglob("*.py") if not path.name.startswith("__")]


def comparisons_of_a_task(source):
    """The lines that compare, match or look up `recipe.task`, or compare anything with a task's name."""

    def is_the_task(node):
        return isinstance(node, ast.Attribute) and node.attr == "task" and "recipe" in ast.unparse(node.value).lower()

    def is_a_name(node):
        # `script` is also a section of the recipe.
        return isinstance(node, ast.Constant) and node.value in TASKS.keys() - {"script"}

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            parts = [part for side in (node.left, *node.comparators) for part in (side, *getattr(side, "elts", ()))]
        elif isinstance(node, ast.Match):
            parts = [node.subject]
        elif isinstance(node, ast.Subscript):
            parts = [node.slice]
        else:
            continue
        if any(is_the_task(part) or is_a_name(part) for part in parts):
            yield node.lineno


def test_the_search_finds_a_comparison():
    source = 'recipe.task == "script"\nkind in ("sd3", "x")\nCOSTS[self.recipe.task]\nprint(recipe.task)'
    assert sorted(comparisons_of_a_task(source)) == [1, 2, 3]


def test_no_module_compares_a_tasks_name():
    sources = {path: path.read_text() for path in [*MODULES, ROOT / "tasks.py"]}
    assert not [f"{path}:{line}" for path, source in sources.items() for line in comparisons_of_a_task(source)]


def test_no_template_compares_a_tasks_name():
    templates = [path for package in PACKAGES for path in package.rglob("*.html")]
    assert templates
    assert not [path for path in templates if re.search(r"\.task\s*(==|!=|in\b|not in\b)", path.read_text())]


def test_all_that_a_spec_names_in_the_trainer_exists():
    for spec in (resolve_name(path)() for path in TASKS.values()):
        for name in filter(
            None, (spec.trainer, spec.workers, spec.fetcher, spec.tokenizer, spec.splitter, spec.data.kind)
        ):
            assert callable(resolve_name(name))


def test_no_two_modules_have_the_same_name():
    assert not [name for name, count in Counter(path.stem.rstrip("s") for path in MODULES).items() if count > 1]
