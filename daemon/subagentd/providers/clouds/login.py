"""A cloud's library as a key command, so that its tokens are shared and renewed like any other."""

import os
import sys
from collections.abc import Mapping

from subagent_protocol.environment import needed_by_python, secret_names
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.places import expand_home
from subagentd.policy.programs import is_in_project
from subagentd.providers.failures import printable_line
from subagentd.providers.key_command import KeyCommand
from subagentd.util.child_process import ChildFailed

# The sandbox hides the libraries' other files from agents.
_CODE_VARIABLES = {"bedrock": "AWS_CONFIG_FILE", "azure": "AZURE_EXTENSION_DIR"}


class CloudLogin(KeyCommand):
    def __init__(self, cloud: str, argument: str) -> None:
        super().__init__("", cloud)
        module = f"{__package__}.print_token"
        self._argv = (sys.executable, "-P", "-Xutf8", "-m", module, cloud, argument)
        self._cloud = cloud
        self.source = f"your {cloud} login"

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """The caller's, but for what tells the daemon's Python where its code is."""
        name = _CODE_VARIABLES.get(self._cloud, "")
        if (path := env.get(name)) and is_in_project(
            os.path.join("/", expand_home(path, env)), env
        ):
            message = (
                f"${name} leads into a project, where agents may write, and {self._cloud}'s login "
                "runs programs that are named there. Move it, or give a key."
            )
            raise RpcError(ErrorKind.badConfig, message)
        callers = {k: v for k, v in super()._environment(env).items() if not k.startswith("PYTHON")}
        own = {k: v for k, v in os.environ.items() if k.startswith("PYTHON")}
        return callers | own | needed_by_python(os.environ)

    def _explain(self, failure: ChildFailed, env: Mapping[str, str]) -> str:
        secrets = [env[name] for name in secret_names(env) if not os.path.isabs(env[name])]
        said = printable_line(failure.printed.decode(errors="replace"), secrets)
        cause = said or f"Its library {failure}"
        return f"There is no key for {self._cloud}, and logging in failed. {cause.rstrip('.')}."
