"""Python source without all that only its readers need, so that the supervisor fits into a VM's user data.

Functions, classes and attributes keep their names, so a traceback can still be read. The text is edited in place:
`ast.unparse` could write syntax that the machine's older Python lacks.
"""

import ast
import io
import itertools
import re
import string
import tokenize
from collections.abc import Iterator
from typing import NamedTuple


class _Edit(NamedTuple):
    """A replacement for the bytes from `start` to `end`."""

    start: int
    end: int
    text: bytes


def minified(source: str) -> str:
    """The same program without comments, docstrings, annotations, their imports, and the spaces that mean nothing."""
    content = source.encode()
    for find_edits in (_docstrings_and_annotations, _unused_imports):
        content = _edited(content, find_edits(_Source(content)))
    return "".join(_tight_lines(content.decode()))


def with_short_locals(package: dict[str, str]) -> dict[str, str]:
    """A minified package, by file name, with a letter for each local variable that no call names as a keyword."""
    sources = {name: _Source(text.encode()) for name, text in package.items()}
    nodes = [node for source in sources.values() for node in source.nodes]
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    return {name: _edited(each.content, _local_names(each, keywords)).decode() for name, each in sources.items()}


def _edited(content: bytes, edits: Iterator[_Edit]) -> bytes:
    for edit in sorted(edits, reverse=True):
        content = content[: edit.start] + edit.text + content[edit.end :]
    return content


class _Source:
    """A module's text and syntax tree, and where in the text each node lies."""

    def __init__(self, content: bytes) -> None:
        self.content, self.nodes = content, list(ast.walk(ast.parse(content)))
        self.line_starts = [0, *itertools.accumulate(map(len, content.splitlines(keepends=True)))]

    def replace(self, node: ast.expr | ast.stmt | ast.arg, text: str) -> _Edit:
        assert node.end_lineno and node.end_col_offset
        start = self.line_starts[node.lineno - 1] + node.col_offset
        return _Edit(start, self.line_starts[node.end_lineno - 1] + node.end_col_offset, text.encode())

    def remove(self, annotation: ast.expr, sign: bytes) -> _Edit:
        """Removes an annotation and the sign before it."""
        start, end, _ = self.replace(annotation, "")
        return _Edit(self.content.rindex(sign, 0, start), end, b"")


def _docstrings_and_annotations(source: _Source) -> Iterator[_Edit]:
    for node in source.nodes:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            docstrings = [each for each in node.body if _is_docstring(each)]
            is_whole_body = len(docstrings) == len(node.body)
            yield from (source.replace(each, "pass" if is_whole_body else "") for each in docstrings)
        if isinstance(node, ast.FunctionDef) and node.returns:
            yield source.remove(node.returns, b"->")
        elif isinstance(node, ast.arg) and node.annotation:
            yield source.remove(node.annotation, b":")
        elif isinstance(node, ast.AnnAssign):  # a dataclass finds its fields by their annotations, so one must stay
            yield source.replace(node.annotation, "object")


def _unused_imports(source: _Source) -> Iterator[_Edit]:
    """Edits for the names of `from ... import` that only annotations used."""
    used = {node.id for node in source.nodes if isinstance(node, ast.Name)}
    for node in source.nodes:
        if isinstance(node, ast.ImportFrom):
            node.names = [each for each in node.names if (each.asname or each.name) in used]
            yield source.replace(node, ast.unparse(node) if node.names else "")


def _local_names(source: _Source, keywords: set[str | None]) -> Iterator[_Edit]:
    """Edits for each function and method, together with the functions inside it."""
    holders = (node for node in source.nodes if isinstance(node, ast.Module | ast.ClassDef))
    for function in (node for holder in holders for node in holder.body if isinstance(node, ast.FunctionDef)):
        nodes = list(ast.walk(function))
        uses: list[tuple[str, ast.arg | ast.Name]] = [(node.arg, node) for node in nodes if isinstance(node, ast.arg)]
        bound = [name for name, _ in uses]
        bound += [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        uses += [(node.id, node) for node in nodes if isinstance(node, ast.Name)]
        kept = keywords | {node.name for node in nodes if isinstance(node, ast.ExceptHandler | ast.FunctionDef)}
        free = (letter for letter in string.ascii_lowercase if letter not in dict(uses))
        letters = dict(zip((name for name in dict.fromkeys(bound) if name not in kept), free, strict=False))
        yield from (source.replace(node, letters[name]) for name, node in uses if name in letters)


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _tight_lines(source: str) -> Iterator[str]:
    """Each statement on one line, indented by one space a level, with a space only between two words."""
    depth, line = 0, ""
    for kind, text in _tokens(source):
        if kind == tokenize.INDENT:
            depth += 1
        elif kind == tokenize.DEDENT:
            depth -= 1
        elif kind == tokenize.NEWLINE:
            yield f"{' ' * depth}{line}\n"
            line = ""
        elif kind not in (tokenize.COMMENT, tokenize.NL):
            needs_space = re.fullmatch(r"\w[\w\"']", line[-1:] + text[:1])
            line += f" {text}" if needs_space else text


def _tokens(source: str) -> Iterator[tuple[int, str]]:
    """Each token's kind and text. An f-string is one token, though Python 3.12 and later take it apart."""
    lines = source.split("\n")
    opened: list[tuple[int, int]] = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        name = tokenize.tok_name[token.type]
        if name == "FSTRING_START":
            opened.append(token.start)
        elif name == "FSTRING_END":
            row, column = opened.pop()
            assert row == token.end[0], "an f-string must fit on one line"
            if not opened:
                yield tokenize.STRING, lines[row - 1][column : token.end[1]]
        elif not opened:
            yield token.type, token.string
