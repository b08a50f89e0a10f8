"""Reads HumanEval, HumanEval+ and MBPP+, and any table with their columns."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rlhub import UsageError, read_table
from rlhub.errors import describe

from .inside.inputs import pack
from .inside.suite import split
from .inside.syntax import first_line, is_indented
from .problems import Problem, plain_asserts

_OPTIONAL = (
    "task_id",
    "id",
    "entry_point",
    "canonical_solution",
    "test",
    "assertion",
    "base_input",
    "plus_input",
    "atol",
)


def read_problems(source: str) -> Iterator[Problem]:
    for number, row in enumerate(read_table(source, ["prompt"], _OPTIONAL), 1):
        try:
            yield _problem({name: value for name, value in row.items() if value not in (None, "")})
        except (SyntaxError, ValueError, TypeError, RecursionError) as error:
            raise UsageError(f"{source}, row {number}: {describe(error)}; mend or remove the row") from None


def _problem(row: dict[str, Any]) -> Problem:
    prompt, solution, tests, assertion = (
        _text(row, name) for name in ("prompt", "canonical_solution", "test", "assertion")
    )
    prompt = prompt.lstrip()
    stub: list[ast.stmt] = []
    with suppress(SyntaxError):  # it is in plain words
        stub = ast.parse(prompt + "\n" * (not prompt.endswith("\n")) + "    pass" * prompt.rstrip().endswith(":")).body
    continues = is_indented(solution)
    program = (prompt.rstrip() + "\n" + solution.lstrip("\r\n") if continues else solution).strip()
    defined = _functions(ast.parse(program, "canonical_solution").body)
    entry_point = _text(row, "entry_point").strip() or next(reversed(_functions(stub) or defined), "")
    if not entry_point.isidentifier() or (program and entry_point not in defined):
        raise ValueError(f"the solution defines no function {entry_point or 'that could be the entry_point'}")
    problem = Problem(str(row.get("task_id", row.get("id", ""))).strip(), entry_point, prompt, split=row.get("split"))
    if own := _functions(stub).get(entry_point):
        lines = prompt.split("\n")
        start = first_line(own)
        problem.prelude = "\n".join([*lines[: start - 1], *lines[own.end_lineno :]]).strip()
    else:
        problem.is_code = False
        if len(stub) == 1 and (words := ast.get_docstring(ast.Module(stub, []))):
            problem.statement = words
    problem.program = f"{problem.prelude}\n\n\n{program}".strip() if program and not continues else program
    nodes = ast.parse(tests := tests or assertion, "test").body
    if (check := _functions(nodes).get("check")) and len(check.args.args) == 1:
        problem.asserts = plain_asserts(check.body, entry_point, check.args.args[0].arg)
        tests += f"\ncheck({entry_point})" * (nodes[-1] is check)
    else:
        problem.asserts = plain_asserts(nodes, entry_point)
    if tests and not split(tests, [entry_point]):
        raise ValueError("the test column holds no test")
    if lists := [*_inputs(row, "base_input"), *_inputs(row, "plus_input")]:
        if not program:
            raise ValueError("inputs need a canonical_solution, which gives their right results")
        examples = _arguments(nodes, entry_point) if assertion else []
        spec = {"lists": lists, "examples": examples, "atol": float(row.get("atol", 0))}
        problem.inputs = pack(spec | _comparison(prompt, entry_point))
    # MBPP's own asserts fix an order or a type that its statement leaves open. Its inputs cover the same calls.
    problem.tests = "" if lists and assertion else tests
    return problem


def _text(row: dict[str, Any], name: str) -> str:
    if not isinstance(text := row.get(name, ""), str):
        raise TypeError(f"{name} is not text")
    return text.replace("\r\n", "\n")


def _functions(nodes: list[ast.stmt]) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def _inputs(row: dict[str, Any], name: str) -> list[Any]:
    lists = json.loads(row[name]) if isinstance(row.get(name), str) else row.get(name) or []
    if not isinstance(lists, list) or not all(isinstance(arguments, list) for arguments in lists):
        raise ValueError(f"{name} must be a list of argument lists")
    return lists


def _arguments(nodes: list[ast.stmt], entry_point: str) -> list[str]:
    """Of the calls with literals only. They show the types that JSON lost."""
    found = []
    for node in ast.walk(ast.Module(nodes, [])):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == entry_point:
            with suppress(ValueError):
                ast.literal_eval(arguments := ast.List(node.args))
                found.append(ast.unparse(arguments))
    return found


def _comparison(prompt: str, entry_point: str) -> dict[str, Any]:
    """A result is judged as the statement's own example judges it."""
    modes = {
        "set": rf"^assert set\({entry_point}\(",
        "truth": rf"^assert (not )?{entry_point}\([^=<>\n]*\)\s*$",
        "root": r"^def poly\(.*^def find_zero\(",
    }
    mode = next((name for name, pattern in modes.items() if re.search(pattern, prompt, re.MULTILINE | re.DOTALL)), None)
    tolerance = re.search(r"^assert math\.isclose\(.*rel_tol=([\d.e-]+)\)", prompt, re.MULTILINE)
    return {"mode": mode, "rtol": float(tolerance[1]) if tolerance else 1e-7}
