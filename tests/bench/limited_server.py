"""A model service on a bad night: a limit on tokens, spells of overload, dropped connections."""

import asyncio
import math
import re
import time
from collections import Counter
from datetime import UTC, datetime

from tests.support.model import ScriptedModel, call

STYLES = {
    "anthropic": "anthropic-messages",
    "openai": "openai-completions",
    "stream": "openai-responses",
    "silent": "openai-completions",
}
DROP_RATE = 0.02  # before the answer, and as many again in mid-stream
OUTPUT_TOKENS = 100
TASK = re.compile(rb"Task (\d+): report the code in each of ([\w ]+)\.")
CODE = re.compile(rb"The code of (\w+) is (\w+)\.")
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


class Bucket:
    """Holds `limit` tokens, starts full, and refills evenly in `minute` seconds."""

    def __init__(self, limit, minute):
        self.limit, self.rate = limit, limit / minute
        self._full_at = 0

    @property
    def until_full(self):
        return max(self._full_at - time.monotonic(), 0)

    @property
    def left(self):
        return int(self.limit - self.until_full * self.rate)

    def take(self, tokens):
        """0 if they were taken, or else the seconds until there are enough."""
        if (lacking := tokens - self.left) > 0:
            return lacking / self.rate
        self._full_at = time.monotonic() + self.until_full + tokens / self.rate
        return 0


def duration(seconds):
    return f"{math.ceil(seconds * 1000)}ms" if seconds < 1 else f"{seconds:.3f}s"


class LimitedServer(ScriptedModel):
    """Its model reads a task's files one a turn, and answers with the codes that it was sent."""

    def __init__(self, style, random):
        super().__init__()
        self.style, self.random = style, random
        self.bucket = None
        self.counts = Counter()
        self.needed = {}
        """The tokens of each task's each turn that was answered whole, counted once."""
        self.charged = 0
        self._spell, self._spell_ends = None, 0
        self._progress = asyncio.Event()

    def begin_spell(self, kind, seconds):
        """For this long every request is "overloaded", or "dropped"."""
        self._spell, self._spell_ends = kind, time.monotonic() + seconds

    async def answered(self, turns):
        while len(self.needed) < turns:
            self._progress.clear()
            await self._progress.wait()

    async def complete(self, api, body, reader, writer):
        if task := TASK.search(body):
            self.bodies.clear()
            self.bodies.append(body)
            if (step := self._step(task, body)) is None:
                return writer.transport.abort()
            self.script.append(step)
        return await super().complete(api, body, reader, writer)

    def _step(self, task, body):
        """None to hang up."""
        spell = self._spell if time.monotonic() < self._spell_ends else None
        if spell == "overloaded":
            self.counts["overloaded"] += 1
            return {"status": 529, "body": OVERLOADED}
        if spell or self.random.random() < DROP_RATE:
            self.counts["dropped"] += 1
            return None
        tokens = len(body) // 4 + OUTPUT_TOKENS
        assert tokens <= self.bucket.limit, "the night is too small for its largest request"
        if wait := self.bucket.take(tokens):
            self.counts["refused"] += 1
            return self._refusal(tokens, wait)
        self.charged += tokens
        codes = {name.decode(): code.decode() for name, code in CODE.findall(body)}
        files = task[2].decode().split()
        unread = [name for name in files if name not in codes]
        step = call("read", path=unread[0]) if unread else {"text": " ".join(map(codes.get, files))}
        step |= {"output_tokens": OUTPUT_TOKENS, "headers": self._headers()}
        step |= {"sleep_ms": self.random.uniform(50, 250), "delay_ms": 5}
        if self.random.random() < DROP_RATE:
            self.counts["cut"] += 1
            return step | {"cut": True}
        self.needed.setdefault((task[1], len(unread)), tokens)
        self._progress.set()
        return step

    def _headers(self):
        bucket = self.bucket
        if self.style == "silent":
            return {}
        if self.style == "anthropic":
            name, left = "anthropic-ratelimit-tokens-{}", round(bucket.left, -3)
            full = datetime.fromtimestamp(math.ceil(time.time() + bucket.until_full), UTC)
            reset = f"{full:%Y-%m-%dT%H:%M:%SZ}"
        else:
            name, left, reset = "x-ratelimit-{}-tokens", bucket.left, duration(bucket.until_full)
        values = {"limit": bucket.limit, "remaining": left, "reset": reset}
        return {name.format(part): value for part, value in values.items()}

    def _refusal(self, tokens, wait):
        limit, step = self.bucket.limit, {"status": 429, "headers": self._headers()}
        if self.style == "silent":
            return step | {"body": {"error": {"message": "Too many requests"}}}
        if self.style == "anthropic":
            said = f"This request would exceed the rate limit of {limit:,} tokens per minute."
            body = {"type": "error", "error": {"type": "rate_limit_error", "message": said}}
            return step | {"body": body, "retry_after": math.ceil(wait)}
        said = (
            f"Rate limit reached for mock on tokens per min (TPM): Limit {limit}, Used "
            f"{limit - self.bucket.left}, Requested {tokens}. Please try again in {duration(wait)}."
        )
        error = {"code": "rate_limit_exceeded", "message": said}
        if self.style == "openai":
            return step | {"body": {"error": error | {"type": "tokens"}}}
        failed = {"type": "response.failed", "response": {"status": "failed", "error": error}}
        return {"raw": [failed]}
