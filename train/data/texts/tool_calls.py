"""Calls of tools, and the tools' descriptions, in any of their spellings. Both get OpenAI's form."""

import ast
import contextlib
import json
from typing import Any

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remark, Remarks

_NULL_ARGUMENTS = Remark(
    "Nulls among a tool call's arguments are left out, since Parquet adds one for each argument of other calls",
    "call",
    "To keep a null, give the arguments as JSON text.",
)
to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def calls_in(value: Any, remarks: Remarks) -> list[dict[str, Any]]:
    """The calls in a message's field, which holds one or a list. Each one's arguments become a JSON object, as text."""
    found = decoded(value)
    if found in (None, ""):
        return []
    return [_call(decoded(each), remarks) for each in (found if isinstance(found, list) else [found])]


def _call(call: Any, remarks: Remarks) -> dict[str, Any]:
    function = decoded(call.get("function")) or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"].strip():
        raise BadSample("a tool call is no JSON object with a name")
    written: Any = next((function[name] for name in ("arguments", "parameters", "args") if function.get(name)), {})
    arguments = decoded(written)
    if not isinstance(arguments, dict):
        raise BadSample(f"a tool call's arguments are no JSON object: {function['name'][:40]}")
    if isinstance(written, dict) and (arguments := _without_nulls(written)) != written:
        remarks.add(_NULL_ARGUMENTS)
    own_id = {"id": str(call["id"])} if call.get("id") not in (None, "") else {}
    return own_id | {"type": "function", "function": {"name": function["name"], "arguments": to_json(arguments)}}


def tools_in(value: Any) -> list[dict[str, Any]]:
    """The descriptions of tools that a cell holds. A cell that holds anything else gives none."""
    found = decoded(value)
    tools = [decoded(each) for each in (found if isinstance(found, list) else [found])]
    if not all(isinstance(tool, dict) for tool in tools):
        return []
    # Parquet adds no nulls to text, so any there are the user's own.
    return [_tool(tool if isinstance(value, str) else _without_nulls(tool)) for tool in tools if tool]


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    function = decoded(tool.get("function")) or {name: value for name, value in tool.items() if name != "type"}
    if not isinstance(function, dict) or "name" not in function:
        return tool  # one that is built in, which only the chat template may know
    if "parameters" in function:
        function = function | {"parameters": decoded(function["parameters"])}
    return {"type": "function", "function": function}


def decoded(value: Any) -> Any:
    """The object or list that a text holds, in JSON, in JSON twice over or as Python prints it. Else the value."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                return decoded(parse(value.strip()))
    return value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
