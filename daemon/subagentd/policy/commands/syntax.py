"""The simple commands in one script, by tree-sitter's grammar for bash.

That grammar misreads some valid bash without reporting an error. The known cases are mended here,
or else mark the script as doubtful.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from subagentd.policy.commands.words import COMPUTED, VARIABLE, Words

_BASH = Language(tree_sitter_bash.language())
# The grammar's scanner crashes on some high code points. All text is read from the source itself.
_TO_ASCII = bytes(range(128)) + b"_" * 128
_MAX_STATEMENT_BYTES = 2000
_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_ENDS_IN_A_COMMAND = ("list", "pipeline", "negated_command", "redirected_statement")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", "brace_expression")
# The grammar leaves the substitutions in these unread, always or at times.
_FLAT_TEXT = ("word", "regex", "extglob_pattern", "string_content")

_ESCAPED = re.compile(r"\\\n|\\(.)", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\\n|\\([$`"\\])')
_ESCAPED_IN_DOCUMENT = re.compile(r"\\\n|\\([$`\\])")
_OPENING = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`|\$\(", re.DOTALL)
_BRACKET = re.compile(r"""\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|[()]""", re.DOTALL)
_LOOKUP = re.compile(r"(?:\$\(|`)(?:which|command -v|type -[pP]) ([\w.-]+)[)`]")
_BRACES = re.compile(r"(?=\{)")


class SimpleCommand(NamedTuple):
    words: Words
    input: str
    """Its here-document or here-string. A file counts as empty, and all else as COMPUTED."""


class Redirection(NamedTuple):
    target: str
    writes: bool
    commands_before: int


class Script:
    def __init__(self, text: str) -> None:
        self.commands: list[SimpleCommand] = []
        self.statements: list[str] = []
        """Pipelines and redirected commands, as they are written."""
        self.redirections: list[Redirection] = []
        self.inner_scripts: list[str] = []
        """Substitutions that have yet to be parsed."""
        self._source = text.encode(errors="replace")
        self._redirects: dict[int, list[Node]] = {}
        root = Parser(_BASH).parse(self._source.translate(_TO_ASCII)).root_node
        self.is_doubtful = root.has_error
        pending = [root]
        while pending:
            pending += reversed(self._visit(pending.pop()))

    def _visit(self, node: Node) -> list[Node]:
        """Returns the nodes to go on with."""
        kind, start = node.type, node.start_byte
        if kind in ("pipeline", "redirected_statement", "list"):
            self.statements.append(self._between(start, node.end_byte, _MAX_STATEMENT_BYTES))
        if kind == "redirected_statement":
            self._hand_down_redirects(node)
        elif kind in _COMMANDS:
            self._add_command(node)
        elif kind == "file_redirect" and (target := node.child_by_field_name("destination")):
            writes = any(">" in child.type for child in node.children)
            self.redirections.append(Redirection(self._value(target), writes, len(self.commands)))
        elif kind == "heredoc_redirect":
            self._check_document(node)
            return [child for child in node.children if child.type != "heredoc_body"]
        elif kind == "comment":
            before = self._source[max(start - 2, 0) : start]
            self.is_doubtful |= before[:1] == b"\\" or before[-1:] not in b" \t\n;&|()"
        elif kind in _FLAT_TEXT or (kind in _SUBSTITUTIONS and "`" in node.children[0].type):
            self._add_substitutions(self._text(node))
            return []
        return node.children

    def _hand_down_redirects(self, statement: Node) -> None:
        """In `a && b >c`, the grammar gives the redirection to the whole list."""
        redirects = [child for child in statement.children if child.type in _REDIRECTS]
        redirects += self._redirects.pop(statement.id, [])
        last = statement.child_by_field_name("body")
        while last and last.type in _ENDS_IN_A_COMMAND and last.type != statement.type:
            last = last.named_child(last.named_child_count - 1)
        if last and last.type in (*_COMMANDS, statement.type):
            self._redirects[last.id] = redirects
        elif any(map(_arguments_in, redirects)):
            self.is_doubtful = True

    def _add_command(self, command: Node) -> None:
        parts, given = [], COMPUTED
        for child in (*command.children, *self._redirects.pop(command.id, [])):
            if child.type not in _REDIRECTS:
                parts.append(child)
                continue
            for redirect in (child, *child.children_by_field_name("redirect")):
                parts += _arguments_in(redirect)
                given = self._input_of(redirect, given)
        self.commands += (SimpleCommand(words, given) for words in self._lines(parts))

    def _lines(self, parts: list[Node]) -> Iterator[Words]:
        """The grammar may run a command on into the next line, and cut a word in two."""
        words: list[list[str]] = []
        end = None
        for part in sorted(parts, key=lambda each: each.start_byte):
            if part.type == "comment":
                continue
            gap = " " if end is None else self._between(end, part.start_byte).replace("\\\n", "")
            end = part.end_byte
            if "\n" in gap or self._source.startswith(b"\n", part.start_byte):
                yield tuple(map("".join, words))
                words = []
            if gap or not words:
                words.append([])
            words[-1].append(self._value(part))
        yield tuple(map("".join, words))

    def _value(self, node: Node) -> str:
        kind = node.type
        if kind in _EXPANSIONS or kind == "array":
            return VARIABLE
        if kind in _SUBSTITUTIONS:
            lookup = _LOOKUP.fullmatch(self._between(node.start_byte, node.end_byte, 200).lstrip())
            return f"{VARIABLE}/{lookup[1]}" if lookup else COMPUTED
        if kind == "string":
            return self._quoted_value(node)
        if kind in ("command_name", "concatenation", "translated_string", "variable_assignment"):
            value = "".join(map(self._value, node.children))
            return value.replace(VARIABLE + "{}", "{}")
        if node.child_count:
            return VARIABLE
        text = self._text(node)
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            return _ansi_c(text[2:-1])
        if kind == "$" and self._source.startswith(b'"', node.end_byte):
            return ""
        return _ESCAPED.sub(r"\1", _BRACES.sub(VARIABLE, text.lstrip("\n")))

    def _quoted_value(self, string: Node) -> str:
        pieces, at = [], string.start_byte + 1
        for child in string.named_children:
            if child.type != "string_content":
                # An expansion's node takes in the blanks before it.
                opening = self._between(child.start_byte, child.end_byte, 200)
                blanks = opening[: len(opening) - len(opening.lstrip())]
                pieces += [self._between(at, child.start_byte), blanks, self._value(child)]
                at = child.end_byte
        pieces.append(self._between(at, string.end_byte - 1))
        return _ESCAPED_IN_QUOTES.sub(r"\1", "".join(pieces))

    def _input_of(self, redirect: Node, earlier: str) -> str:
        if redirect.type == "heredoc_redirect":
            body, expands = self._document(redirect)
            return _ESCAPED_IN_DOCUMENT.sub(r"\1", body) if expands else body
        if redirect.type == "herestring_redirect":
            return self._value(redirect.children[-1])
        if redirect.children[0].type == "<":
            return COMPUTED if redirect.children[-1].type in _SUBSTITUTIONS else ""
        return earlier

    def _document(self, redirect: Node) -> tuple[str, bool]:
        """Its text, and whether the shell expands that."""
        parts = {child.type: child for child in redirect.children}
        start, body = parts.get("heredoc_start"), parts.get("heredoc_body")
        is_quoted = start and re.search(r"""['"\\]""", self._text(start))
        return self._text(body) if body else "", not is_quoted

    def _check_document(self, redirect: Node) -> None:
        body, expands = self._document(redirect)
        if expands:
            self._add_substitutions(body)
        # The grammar ends it at any line that starts with the delimiter.
        end = redirect.children[-1]
        indent = "\t" if any(child.type == "<<-" for child in redirect.children) else ""
        self.is_doubtful |= (
            body.rstrip(indent)[-1:] not in "\n"
            or self._source[end.end_byte : end.end_byte + 1] not in b"\n)"
            or any("\n" in self._text(each) for each in _arguments_in(redirect))
        )

    def _add_substitutions(self, text: str) -> None:
        at = 0
        while found := _OPENING.search(text, at):
            at = found.end()
            if found[1]:
                self.inner_scripts.append(_ESCAPED_IN_DOCUMENT.sub(r"\1", found[1]))
            elif found[0] == "$(":
                at = _closing_bracket(text, at)
                inner = text[found.end() : at]
                is_arithmetic = inner.startswith("(") and inner.endswith(")")
                self.inner_scripts.append(f"({inner})" if is_arithmetic else inner)

    def _text(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def _between(self, start: int, end: int, limit: int | None = None) -> str:
        return self._source[start : min(end, start + (limit or end))].decode(errors="replace")


def _arguments_in(redirect: Node) -> list[Node]:
    """In `a >b c`, the grammar takes `c` for a second destination."""
    closes = any(child.type in (">&-", "<&-") for child in redirect.children)
    destinations = redirect.children_by_field_name("destination")
    return destinations[0 if closes else 1 :] + redirect.children_by_field_name("argument")


def _closing_bracket(text: str, start: int) -> int:
    depth = 1
    for found in _BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return found.start()
    return len(text)


def _ansi_c(text: str) -> str:
    """Python has the same usual escapes. Any other is not known."""

    def decode(found: re.Match[str]) -> str:
        return codecs.decode(found[0], "unicode_escape") if found[1] else VARIABLE

    return re.sub(
        r"""\\(?:([abfnrtv\\'"]|[0-3][0-7]{0,2}|x[\da-fA-F]{2}|u00[\da-fA-F]{2})|.)""", decode, text
    )
