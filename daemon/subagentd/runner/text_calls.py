"""Telling a tool call that a model wrote as text from an answer that only quotes one. Pure.

No pattern backtracks without a bound, so the time is linear. They are compiled on first use.
"""

import re
from collections.abc import Collection, Iterator

MAX_CHARS = 200_000
_NEAR = 300

_GAP = r"\s{0,40}+"
_NAME = r"[\w.-]{1,80}+"
_BAR = r" ?[|\uff5c]{1,2} ?"  # DeepSeek's is full-width
# What chat templates put before a call, with enough of the call to tell it from a mention.
_MARKUP = "|".join(
    (
        # Hermes, Qwen, GLM, Granite, Seed, MiniMax, and the wrapper around `invoke`
        rf"<(?:\w{{1,20}}:)?(?:tool_?calls?|tool_use|tools?|function_calls?|TOOLCALL)>{_GAP}"
        rf"(?:[{{\[]|<(?:function|name|tool_name|(?:\w{{1,20}}:)?invoke)\b"
        rf"|{_NAME}(?:[({{]|{_GAP}(?:<arg_key>|</tool_call>)))",
        rf"<function={_NAME}>?{_GAP}(?:[{{(]|</?(?:parameter|function))",  # Qwen3-Coder, Llama
        rf'<(?:\w{{1,20}}:|{_BAR}DSML{_BAR})?invoke name="{_NAME}"',  # Claude, DeepSeek
        rf"<{_BAR}tool[\u2581_]call[\u2581_]begin{_BAR}>{_GAP}{_NAME}{_GAP}[:<]",  # DeepSeek, Kimi
        r'<\|open\|>(?:tools)?call tool="',  # Kimi
        rf"\[TOOL_CALLS\]{_GAP}(?:\[{_GAP}\{{|{_NAME}[\[{{])",  # Mistral
        # Llama, Granite, Phi, LFM, Command
        rf"<\|(?:python_tag|python_start|tool_call|tool_call_start|START_ACTION)\|>{_GAP}"
        rf"(?:[{{\[]|{_NAME}\()",
        rf"(?:<\|tool_call>|<start_function_call>)call:{_NAME}[({{]",  # Gemma
        rf"to=functions\.{_NAME}[^{{\n]{{0,80}}+\n?\{{",  # gpt-oss
        r"<\|channel\|>commentary<\|message\|>\{",
    )
)
_ARGUMENTS = rf"""["'](?:arguments|parameters|args|input|action_input)["']{_GAP}:{_GAP}["'{{]"""
_TOOL = rf"""["'](?:name|tool|tool_name|function|action)["']{_GAP}:{_GAP}["']({_NAME})["']"""
# Forms that are also ordinary data or code. Each has one group: the tool's name.
_PLAIN = "|".join(
    (
        # JSON, perhaps inside an API's envelope, and not the definition of a tool
        rf"""(?:[\[{{,\s]|"(?:tool_calls?|function(?:_call)?)"{_GAP}:"""
        rf"""|"(?:id|type|role)"{_GAP}:{_GAP}"[\w-]{{0,80}}+"){{1,120}}?"""
        rf"""{_TOOL}{_GAP},{_GAP}{_ARGUMENTS}(?!{_GAP}"type": ?"object")""",
        rf"\[?{_GAP}\{{{_GAP}{_ARGUMENTS}.{{0,2000}}?\}}{_GAP},{_GAP}{_TOOL}{_GAP}\}}",
        rf"(?:\[|print\()?({_NAME})\(\w{{1,40}} ?= ?[\"'\[\d]",  # Python, from Llama and Gemma
        rf"<({_NAME})>{_GAP}<\w{{1,40}}>",  # the tool as a tag, around its arguments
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


def written_call(text: str, tools: Collection[str]) -> bool:
    """Whether a reply with no real call was meant to make one."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].lstrip() or text
    if not any(mark in text for mark in "<{("):
        return False
    ends_closed = text.endswith((">", "}", "]", ")", "```"))
    ending = "" if ends_closed else text[-_NEAR:].rpartition("\n")[2]
    text = text[:MAX_CHARS]
    is_json = bool(re.match(rf'\{{|\[{_GAP}[{{"]', text))
    last_paragraph = text.rfind("\n\n")
    names = {name.lower() for name in tools}
    markup, plain = re.compile(_MARKUP), re.compile(_PLAIN)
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
        elif found := plain.match(text, start):
            name = found[found.lastindex or 0].lower().rpartition(".")[2]
            is_call = name in names or name.removesuffix("_file") in names
            fenced = fenced or not ends_closed  # with prose after it, it may be a quotation too
        else:
            continue
        if is_call and _is_meant(lead, ending, quoted=fenced):
            return True
    return False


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
