"""Saved provider keys."""

import sys

import click

from subagent_client.cli.keys import save_key
from subagent_client.cli.options import json_option, read_stdin, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods, params
from subagent_protocol.models import ListModels
from subagent_protocol.wire import Params


@click.group()
def auth() -> None:
    """Save, remove and list provider keys."""


# Extra arguments are let in only to be refused without being echoed: one may be the key.
@auth.command("set", context_settings={"allow_extra_args": True})
@click.argument("provider")
@click.pass_context
def set_key(ctx: click.Context, provider: str) -> None:
    """Save a key, from a hidden prompt or stdin."""
    if ctx.args:
        ctx.fail("A key in an argument is seen by other users. Type it when asked, or pipe it in.")
    _save(provider=provider, key=_read_key(ctx, provider))


@auth.command()
@click.pass_context
def login(ctx: click.Context) -> None:
    """Ask for a provider and its key, and save the key."""
    if not sys.stdin.isatty():
        ctx.fail("This needs a terminal. Pipe a key into `subagent auth set PROVIDER` instead.")
    question = "Provider (anthropic, openai, gemini, openrouter or another)"
    provider = click.prompt(question, err=True).strip()
    _log_in(provider=provider, key=_read_key(ctx, provider))


def _read_key(ctx: click.Context, provider: str) -> str:
    if sys.stdin.isatty():
        key = click.prompt(f"Key for {one_line(provider)}", hide_input=True, err=True)
    else:
        key = read_stdin()
    if not key.strip():
        ctx.fail("The key is empty.")
    return key.strip()


@with_client("always", lasting=True)
async def _log_in(client: Client, provider: str, key: str) -> None:
    """An editor takes the exit status as the answer to whether a prompt can now work."""
    await save_key(client, provider, key)
    listed = await client.call(methods.MODELS_LIST, ListModels(env=client.environment()))
    for fault in listed.faults:
        output.note(one_line(fault, 1000))
    if not any(model.name.startswith(f"{provider}/") for model in listed.models):
        raise click.ClickException(
            f"{one_line(provider)} offers no model. Check the provider's name and the key."
        )


@with_client()
async def _save(client: Client, provider: str, key: str) -> None:
    await save_key(client, provider, key)


@auth.command("remove")
@click.argument("provider")
@with_client()
async def remove_key(client: Client, provider: str) -> None:
    """Forget a saved key."""
    saved = await client.call(methods.AUTH_REMOVE, params.Provider(provider))
    output.note(f"{saved.path} now holds no key for {provider}.")


@auth.command("list")
@json_option
@with_client()
async def list_keys(client: Client, as_json: bool) -> None:
    """Name the providers that have a saved key."""
    saved = await client.call(methods.AUTH_LIST, Params())
    if as_json:
        output.json_line(saved)
    elif saved.providers:
        output.result("\n".join(map(one_line, saved.providers)))
    else:
        output.note("No saved keys.")
