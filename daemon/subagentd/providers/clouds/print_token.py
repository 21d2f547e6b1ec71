"""A program that prints a token from a cloud's own library, or else why there is none.

The libraries are large, block, and read the process's variables, so the daemon never imports them.
"""

import contextlib
import sys
from importlib import import_module

import truststore


def _azure(scope: str) -> object:
    return import_module("azure.identity").DefaultAzureCredential().get_token(scope).token


def _bedrock(region: str) -> object:
    """A short-term API key, which is signed here and needs no request."""
    return import_module("aws_bedrock_token_generator").provide_token(region=region)


def _vertex(scope: str) -> object:
    request = import_module("google.auth.transport.requests").Request()
    credentials, _ = import_module("google.auth").default(scopes=[scope])
    credentials.refresh(request)
    return credentials.token


def main(cloud: str, argument: str) -> int:
    truststore.inject_into_ssl()
    try:
        with contextlib.redirect_stdout(sys.stderr):
            token = {"azure": _azure, "bedrock": _bedrock, "vertex": _vertex}[cloud](argument)
    except ImportError as error:
        print(
            f"Its library is not installed ({error}). In your clone of subagentd, run"
            f" `uv tool install --reinstall '.[{cloud}]'`, naming any other extra that you use too."
        )
    except Exception as error:
        print(str(error)[:4000] or type(error).__name__)
    else:
        print(token)
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
