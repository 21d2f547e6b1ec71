"""Telling a tool call that a model wrote as text from an answer that only quotes one. Pure.

No pattern backtracks without a bound, so the time is linear. They are compiled on first use.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from subagent_protocol.patches import APPLY_PATCH, BEGIN, END
from subagentd.runner.plain_calls import ENVELOPE, GAP, NAME, Schemas, Span, code_at, json_calls

MAX_CHARS = 200_000
_NEAR = 300

_BAR = r" ?[|\uff5c]{1,2} ?"  # DeepSeek's is full-width
# What chat templates put before a call, with enough of the call to tell it from a mention.
_MARKUP = "|".join(
    (
        # Hermes, Qwen, GLM, Granite, Seed, MiniMax, and the wrapper around `invoke`
        rf"<(?:\w{{1,20}}:)?(?:tool_?calls?|tool_use|function_calls?|TOOLCALL)>{GAP}"
        rf"(?:[{{\[]|<(?:function|name|tool_name|(?:\w{{1,20}}:)?invoke)\b"
        rf"|{NAME}(?:[({{]|{GAP}(?:<arg_key>|</tool_call>)))",
        # `<tools>` is also ordinary XML
        rf'<tools?>{GAP}(?:\[?{GAP}\{{{GAP}"name": ?"{NAME}",{GAP}"arguments"'
        rf"|<(?:tool_)?name>{NAME}</(?:tool_)?name>{GAP}<(?:arguments|parameters)>)",
        rf"<function={NAME}>?{GAP}(?:[{{(]|</?(?:parameter|function))",  # Qwen3-Coder, Llama
        rf'<(?:\w{{1,20}}:|{_BAR}DSML{_BAR})?invoke name="{NAME}"',  # Claude, DeepSeek
        rf"<{_BAR}tool[\u2581_]call[\u2581_]begin{_BAR}>{GAP}{NAME}{GAP}[:<]",  # DeepSeek, Kimi
        r'<\|open\|>(?:tools)?call tool="',  # Kimi
        rf"\[TOOL_CALLS\]{GAP}(?:\[{GAP}\{{|{NAME}[\[{{])",  # Mistral
        # Llama, Granite, Phi, LFM, Command
        rf"<\|(?:python_tag|python_start|tool_call|tool_call_start|START_ACTION)\|>{GAP}"
        rf"(?:[{{\[]|{NAME}\()",
        rf"(?:<\|tool_call>|<start_function_call>)call:{NAME}[({{]",  # Gemma
        rf"to=functions\.{NAME}[^{{\n]{{0,80}}+\n?\{{",  # gpt-oss
        r"<\|channel\|>commentary<\|message\|>\{",
    )
)
_INTENT = (
    r"(?i)\b(?:I(?:['\u2019]ll| will| need to| am going to|['\u2019]m going to)|let(?: me|'s)"
    r"|we(?:'ll| will| need to))\b(?! (?:know|show|explain|illustrate|give|quote|describe))"
)
_EXAMPLE = (
    r"(?i)\b(?:examples?|e\.g|for instance|like|such as|as follows|formats?|forms?|syntax"
    r"|templates?|emits?|emitted|writes|wrote|contains?|says|sent|returned)\b"
)


def written_call(text: str, tools: Schemas) -> Literal["meant", "quoted"] | None:
    """Whether a reply with no real call was meant to make one, or shows one as a quotation."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].lstrip() or text
    if APPLY_PATCH in tools and text.endswith(f"\n{END}") and f"\n{BEGIN}" in f"\n{text}":
        return "meant"
    if not any(mark in text for mark in "<{("):
        return None
    ends_closed = text.endswith((">", "}", "]", ")", "```"))
    ending = "" if ends_closed else text[-_NEAR:].rpartition("\n")[2]
    text = text[:MAX_CHARS]
    is_json = bool(re.match(rf'\{{|\[{GAP}[{{"]', text))
    last_paragraph = text.rfind("\n\n")
    names = {name.lower() for name in tools}
    markup, envelope = re.compile(_MARKUP), re.compile(ENVELOPE)
    in_json = list(json_calls(text, tools))
    if in_json and _ends_reply(text, in_json[-1]):
        return "meant"
    is_quoted, read_to = bool(in_json), 0
    last_fence = text.rfind("```", 0, -3) if text.endswith("```") else len(text)
    upcoming = None if is_json else markup.search(text)

    for start, line, lead, fenced in _lines(text):
        if upcoming and upcoming.start() < start:
            upcoming = markup.search(text, start)
        if upcoming and upcoming.start() < start + len(line):
            before, call = (
                text[start : upcoming.start()],
                text[upcoming.start() : upcoming.start() + _NEAR],
            )
            if before.count("`") % 2:
                # Only what follows the quotations can still be a call.
                unquoted = re.sub(r"`[^`]*+`", "", line)
                if not (found := markup.search(unquoted)):
                    continue
                before, call = unquoted[: found.start()], unquoted[found.start() :]
            is_own = not names.isdisjoint(re.findall(r"[\w-]+", call.lower()))
            if re.fullmatch(r"(?:\s|<[^<>]{1,40}>|assistant|commentary|analysis)*+", before):
                is_last = ends_closed or start > last_paragraph
                is_call = is_own if fenced else is_own or is_last
            else:
                lead, is_call = before[-_NEAR:], ends_closed and not fenced
        elif _opens_one_of(in_json, start, envelope.match(text, start)):
            is_call, fenced = True, fenced or not ends_closed  # prose may follow a quotation
        elif start >= read_to and (code := code_at(text, start, tools)):
            read_to, is_call = code.end, code.is_call
            if code.is_bare_code and (fenced or (lead and not re.search(_INTENT, lead))):
                is_quoted |= is_call
                continue
            fenced = fenced or not ends_closed
        else:
            continue
        # Nothing is said about a block that ends the reply, so it is taken as if it had no fence.
        if is_call and _is_meant(lead, ending, quoted=fenced and start < last_fence):
            return "meant"
        is_quoted |= is_call
    return "quoted" if is_quoted else None


def _ends_reply(text: str, call: Span) -> bool:
    """Whatever leads up to it, unless it is in a block quote or a part of other data."""
    line = text[text.rfind("\n", 0, call.start) + 1 : call.start]
    key = re.search(r'"([^"]*+)"\s*+:[\s\[]*+$', text[max(call.start - _NEAR, 0) : call.start])
    if line.lstrip().startswith(">") or (key and not key[1].startswith(("tool", "function"))):
        return False
    return bool(re.fullmatch(rf"{ENVELOPE}(?:\.|`{{3,}}|~{{3,}})?", text[call.end :]))


def _opens_one_of(calls: list[Span], start: int, envelope: re.Match[str] | None) -> bool:
    index = bisect_left(calls, (start,))
    return bool(envelope and index < len(calls) and calls[index].start < envelope.end())


def _is_meant(lead: str, ending: str, *, quoted: bool) -> bool:
    """Judge by the line that leads up to a call, or else by the reply's last."""
    if not lead:
        return not (quoted and re.search(_EXAMPLE, ending))
    if re.search(_INTENT, lead):
        return True
    return not (quoted or (not lead.rstrip().endswith(".") and re.search(_EXAMPLE, lead)))


def _lines(text: str) -> Iterator[tuple[int, str, str, bool]]:
    """Where a call may begin: offset, line, the prose before it, and whether it opens a fence."""
    fence, lead, is_first = "", "", False
    for match in re.finditer(r"[^\n]+", text):
        if not (bare := (line := match[0]).strip()):
            continue
        if fence:
            if bare.startswith(fence) and not bare.strip(fence[0]):
                fence = ""
            elif is_first:
                yield match.end() - len(line.lstrip()), bare, lead, True
            is_first = False
        elif opening := re.match(r"(`{3,}+)[^`]*+$|(~{3,})", bare):
            fence, is_first = opening[1] or opening[2], True
        elif not (bare.startswith(">") or (lead and line.startswith(("    ", "\t")))):
            yield match.end() - len(line.lstrip()), bare, lead, False
            if not bare.startswith(("<", "{", "[", '"')):
                lead = bare[-_NEAR:]
