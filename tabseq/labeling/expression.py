"""Parses `label`, the user's SQL aggregate. Its columns get generated names, so no name in a log becomes SQL."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from tabseq.errors import InputError
from tabseq.io.names import match_name
from tabseq.io.sql import Connection

type Node = dict[str, Any]  # of DuckDB's syntax tree, as JSON
type Reference = tuple[str, ...]  # the dot-separated parts of a column's name

COLUMN_PREFIX = "tabseq_column_"
COUNTING_FUNCTIONS = ("count_star", "count", "sum")  # these count events if they have no column, as in `sum(1)`
EXPRESSION_ERRORS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError)
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|at\s+time\s+zone\b|(\w+)""", re.IGNORECASE)  # captures a bare word


class LabelExpression:
    """`time_names` are the logs' time columns, which need no quotes even if they are keywords, as `at` is."""

    def __init__(self, connection: Connection, text: str, time_names: Collection[str]) -> None:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"label={text!r} must be an SQL aggregate as text, such as 'count(*) = 0'.")
        self.text = text
        self._connection = connection
        with self.translate_errors():
            try:
                duckdb.SQLExpression(text)  # refuses anything but one expression
            except duckdb.ParserException:
                text = _quote_words(text, time_names)
                duckdb.SQLExpression(text)
            (self._tree,) = connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()[0]
        expression = _get_expression(json.loads(self._tree))
        if _find_nodes(expression, "STAR"):
            raise self.make_error("It selects columns with * or COLUMNS. Name each column")
        self.references = list(dict.fromkeys(map(_get_reference, _find_nodes(expression, "COLUMN_REF"))))
        self.counts_all_events = any(
            node["function_name"].lower() in COUNTING_FUNCTIONS and not _find_nodes(node, "COLUMN_REF")
            for node in _find_nodes(expression, "FUNCTION")
        )
        self._column_names = {reference: f"{COLUMN_PREFIX}{index}" for index, reference in enumerate(self.references)}

    def get_column_name(self, reference: Reference) -> str:
        return self._column_names[reference]

    def render_sql(self, references: list[Reference]) -> str:
        """The expression, with the generated name in place of each of `references`."""
        tree = json.loads(self._tree)
        expression = _get_expression(tree)
        expression["alias"] = ""
        for node in _find_nodes(expression, "COLUMN_REF"):
            if _get_reference(node) in references:
                node["column_names"] = [self.get_column_name(_get_reference(node))]
        (statement,) = self._connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0]
        return f"({statement.removeprefix('SELECT ')})"

    def make_error(self, reason: str) -> InputError:
        return InputError(f"label={self.text!r} can't be computed. {reason.rstrip('.!')}.")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise DuckDB's errors about the expression as an `InputError` of one line, with the user's column names."""
        try:
            yield
        except EXPRESSION_ERRORS as error:
            reason = str(error).splitlines()[0]
            raise self.make_error(re.sub(rf"{COLUMN_PREFIX}(\d+)", self._restore_name, reason)) from None

    def _restore_name(self, match: re.Match) -> str:
        return ".".join(self.references[int(match[1])])


def _quote_words(text: str, words: Collection[str]) -> str:
    return _TOKEN.sub(lambda match: f'"{match[1]}"' if match[1] and match_name(match[1], words) else match[0], text)


def _get_expression(tree: Node) -> Node:
    return tree["statements"][0]["node"]["select_list"][0]


def _get_reference(node: Node) -> Reference:
    return tuple(node["column_names"])


def _find_nodes(tree: object, node_class: str) -> list[Node]:
    """Subqueries are skipped, as their names refer to their own tables."""
    if isinstance(tree, list):
        return [node for item in tree for node in _find_nodes(item, node_class)]
    if not isinstance(tree, dict):
        return []
    descendants = _find_nodes([value for key, value in tree.items() if key != "subquery"], node_class)
    return [tree, *descendants] if tree.get("class") == node_class else descendants
