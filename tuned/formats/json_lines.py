"""Our own JSON: what `tune --json` and `results --json` print, and what `POST /v1/jobs` takes.

It is read as jq leaves it too: indented, gathered in a list, or cut down to the bare problems.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tuned.errors import BadInput
from tuned.formats.grammar import Defaults, Findings, is_blank
from tuned.problem import Problem

_BEGINNING = re.compile(r'\s*(\{\s*("|$)|\[\s*([{\[]|$))')
_OUR_KEYS = re.compile(r'"(problems?|op)"\s*:')
_FIELDS = frozenset(Problem.__struct_fields__)
_CLOSING = {"{": "}", "[": "]"}


def begins(line: str) -> bool:
    return _BEGINNING.match(line) is not None


def has_problems(text: str) -> bool:
    return _OUR_KEYS.search(text) is not None


def read(lines: list[str], defaults: Defaults) -> Findings:
    for number, text in _documents(lines):
        try:
            document = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            yield number, BadInput(f"{text[:60]!r} is not a whole JSON value: {error}")
            continue
        if isinstance(document, dict) and "problems" in document:
            if astray := _FIELDS.intersection(document):
                advice = "move it into each problem"
                yield number, BadInput(f'"{min(astray)}" stands beside "problems": {advice}')
                continue
            document = document["problems"]
        many = isinstance(document, list)
        for position, item in enumerate(document if many else [document], 1):
            try:
                yield number, _problem(item, defaults)
            except (BadInput, msgspec.ValidationError) as error:
                yield number, BadInput(f"item {position}: {error}" if many else str(error))


def _documents(lines: list[str]) -> Iterator[tuple[int, str]]:
    """A line each. A bracket alone opens a longer one, which the bracket under it closes."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if is_blank(line):
            continue
        parts = [line]
        if (bracket := line.strip()) in _CLOSING:
            closing = line.rstrip().replace(bracket, _CLOSING[bracket])
            for _, part in numbered:
                parts.append(part)
                if part.rstrip() == closing:
                    break
        yield number, "\n".join(parts)


def _problem(item: Any, defaults: Defaults) -> Problem:
    if isinstance(item, dict) and "problem" in item:
        if astray := _FIELDS.intersection(item):
            raise BadInput(f'"{min(astray)}" stands beside "problem": move it inside')
        item = item["problem"]
    if not isinstance(item, dict):
        raise BadInput('it is not a problem, like {"op": "linear", "m": 4, "n": 3072, "k": 768}')
    given = {key: each.lower() if isinstance(each, str) else each for key, each in item.items()}
    return msgspec.convert(defaults.fields() | given, Problem, strict=False)
