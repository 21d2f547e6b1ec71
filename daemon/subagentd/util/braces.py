"""The alternatives that `{a,b}` in a glob stands for."""

import re

_MAX_ALTERNATIVES = 100


def expand_braces(pattern: str) -> list[str]:
    done, pending = [], [pattern]
    while pending:
        each = pending.pop()
        if group := re.search(r"\{([^{},]*,[^{}]*)\}", each):
            before, after = each[: group.start()], each[group.end() :]
            pending += [before + choice + after for choice in group[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(pending) > _MAX_ALTERNATIVES:
            raise ValueError(f"a glob may have at most {_MAX_ALTERNATIVES} alternatives")
    return done
