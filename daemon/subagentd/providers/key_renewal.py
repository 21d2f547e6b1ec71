"""Asking again with a new key, when the one that a command gave has expired."""

import re
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from subagent_protocol.errors import RpcError
from subagentd.policy.secrets import Secrets
from subagentd.providers.base import Model
from subagentd.providers.failures import AttemptFailed

T = TypeVar("T")

# AWS answers 403 where others answer 401.
_EXPIRED = re.compile(r"expired|security token|authentication failed", re.I)


async def with_renewal(
    model: Model, send: Callable[[Model], Awaitable[T]], has_begun: Callable[[], bool] = bool
) -> T:
    """`send` gets the model with its newest key, and is not repeated once its answer has begun.

    Raises AttemptFailed.
    """
    if (key := model.command_key) is None:
        return await send(model)
    began = time.monotonic()
    while True:
        value, made_at = key.value, key.made_at
        try:
            return await send(replace(model, api_key=value))
        except AttemptFailed as failure:
            # The model's own secrets have only the key that it began with.
            failure.detail = Secrets([value], short_words=True).hide(failure.detail)
            if made_at > began or has_begun() or not _refuses_key(failure):
                raise
            try:
                await key.renew(made_at)
            except RpcError as error:
                summary = f"{failure.summary}, and there is no new one"
                raise AttemptFailed(summary, error.message, retry=False) from None
            if key.value == value and key.made_at > began:
                raise


def _refuses_key(failure: AttemptFailed) -> bool:
    return failure.status == 401 or bool(failure.status == 403 and _EXPIRED.search(failure.detail))
