"""The well-known paths that the policy treats specially. docs/sandbox.md points here."""

import sys

from subagentd.util.connection_variables import EXTRA_AUTHORITIES

# Where other coding agents find a project's hooks, plugins and MCP servers. Only an outside agent
# gets placeholders for them, as each costs a mount and two are in plain sight.
RUNNERS_NAMES = (".codex", ".gemini", ".opencode", "opencode.json", "opencode.jsonc")
# In lower case. They define agents, skills and settings, or make git run programs.
PROTECTED_NAMES = (".git", ".pi", ".agents", ".claude", ".mcp.json", *RUNNERS_NAMES)
# Those that are files, each with a content that sets nothing.
PROTECTED_FILES = {
    ".mcp.json": b'{"mcpServers": {}}\n',
    **dict.fromkeys(("opencode.json", "opencode.jsonc"), b"{}\n"),
}
# In protected folders. opencode exits if this one is missing and it cannot write it.
PLACEHOLDERS_FOR_RUNNERS = {".opencode/.gitignore": b".gitignore\n"}
# The user's own definitions, which may be links into a workspace, or be one.
DEFINITIONS_IN_HOME = (
    *(".pi", ".pi/agent", ".pi/agent/agents", ".pi/agent/skills", ".agents", ".agents/skills"),
    *(".claude", ".claude/agents", ".claude/skills"),
)
DEFINITIONS_IN_CONFIG = ("agents", "skills", "subagents.json", "models.json", "mcp.json")
MEMORY_FOLDERS = ("agent-memory", "agent-memory-local")

# In an isolated tree's own git directory, each with its placeholder while it is missing:
# a file with that content, or for None a folder.
PROTECTED_IN_GIT: dict[str, bytes | None] = {
    "config": b"",
    "config.worktree": b"",
    "commondir": b".\n",
    "hooks": None,
    "info": None,
    "objects/info": None,
}

# Beside every name that starts with a dot.
PROTECTED_IN_HOME = ("bin", "Library")

# They record past commands and their variables. Commands get an empty folder for their own.
LOGS_IN_HOME = (".npm/_logs", ".gradle/daemon")
CREDENTIALS_IN_HOME = (
    *LOGS_IN_HOME,
    *(".ssh", ".gnupg", ".password-store", ".pki", ".netrc", ".authinfo", ".Xauthority"),
    *(".aws", ".azure", ".oci", ".kube", ".docker", ".boto", ".s3cfg", ".vault-token"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json"),
    *(".git-credentials", ".git-credential-cache", ".pgpass", ".my.cnf"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".gem/credentials", ".composer/auth.json"),
    *(".cargo/credentials", ".cargo/credentials.toml"),
    *(".m2/settings.xml", ".gradle/gradle.properties"),
    *(".gradle/init.gradle", ".gradle/init.gradle.kts", ".gradle/init.d"),
    *(".gradle/develocity/keys.properties", ".gradle/enterprise/keys.properties"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens"),
    *(".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".pi/agent/auth.json", ".pi/agent/models.json", ".local/share/opencode/auth.json"),
    *(".bash_history", ".zsh_history", ".local/share/keyrings", ".local/share/kwalletd"),
    *(".local/state/subagentd", ".m2/settings-security.xml"),
    *(".mozilla", "Library/Keychains"),
)
CREDENTIALS_IN_CONFIG = (
    *("gh", "hub", "glab-cli", "github-copilot", "git/credentials", "gcloud", "doctl", "rclone"),
    *("op", "sops", "containers/auth.json", "pypoetry/auth.toml", "composer/auth.json"),
    *("google-chrome", "chromium", "BraveSoftware", "subagentd"),
)
# Variables that move a store, or name the folder of the user's sockets.
HIDING_VARIABLES = (
    *("GNUPGHOME", "DOCKER_CONFIG", "KUBECONFIG", "GH_CONFIG_DIR", "CLOUDSDK_CONFIG"),
    *("AZURE_CONFIG_DIR", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    "XDG_RUNTIME_DIR",
)
HIDDEN_IN_SYSTEM = (
    *("/run", "/dev/shm", "/proc/kcore", "/proc/kmsg", "/etc/shadow", "/etc/gshadow"),
    # macOS has a second name there for every home, which does not show as a link.
    *(("/System/Volumes/Data",) if sys.platform == "darwin" else ()),
)
# Programs and disks that some systems keep among the sockets.
READABLE_IN_RUN = ("/run/current-system", "/run/opengl-driver", "/run/media")

# Under HOME. The first kind may start empty, while builds need what the second holds.
DISPOSABLE_CACHES = (".cache", ".npm")
PACKAGE_CACHES = (".cargo", ".gradle", ".m2", "go/pkg", ".local/share/pnpm", ".bun/install")
# Variables that move a cache: its usual place, and the part of the named folder that it is.
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": (".cache", ""),
    **dict.fromkeys(("npm_config_cache", "NPM_CONFIG_CACHE"), (".npm", "")),
    **dict.fromkeys(
        (
            *("UV_CACHE_DIR", "PIP_CACHE_DIR", "POETRY_CACHE_DIR", "PDM_CACHE_DIR"),
            *("PIPENV_CACHE_DIR", "PRE_COMMIT_HOME", "RUFF_CACHE_DIR", "MYPY_CACHE_DIR"),
            *("YARN_CACHE_FOLDER", "COREPACK_HOME", "DENO_DIR", "COMPOSER_CACHE_DIR"),
            *("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "GOCACHE", "GOLANGCI_LINT_CACHE"),
            *("CCACHE_DIR", "SCCACHE_DIR", "ZIG_GLOBAL_CACHE_DIR", "COURSIER_CACHE"),
            *("PLAYWRIGHT_BROWSERS_PATH", "CYPRESS_CACHE_FOLDER", "PUPPETEER_CACHE_DIR"),
        ),
        (".cache/tool", ""),
    ),
    "CARGO_HOME": (".cargo", ""),
    "GRADLE_USER_HOME": (".gradle", ""),
    "GOPATH": ("go/pkg", "pkg"),
    "GOMODCACHE": ("go/pkg/mod", ""),
    "XDG_DATA_HOME": (".local/share/pnpm", "pnpm"),
    "PNPM_HOME": (".local/share/pnpm/store", "store"),
    **dict.fromkeys(
        ("npm_config_store_dir", "NPM_CONFIG_STORE_DIR", "pnpm_config_store_dir"),
        (".local/share/pnpm/store", ""),
    ),
    "BUN_INSTALL": (".bun/install", "install"),
    "BUN_INSTALL_CACHE_DIR": (".bun/install/cache", ""),
}
# The part of ~/.cache that shows. The rest is browsers', mail programs' and the like.
CACHES_IN_CACHE = (
    *("pip", "uv", "pypoetry", "pipenv", "pdm", "pre-commit", "virtualenv", "rattler"),
    *("yarn", "pnpm", "node", "node-gyp", "deno", "typescript", "ms-playwright", "puppeteer"),
    *("Cypress", "go-build", "golangci-lint", "ccache", "sccache", "zig", "bazelisk", "coursier"),
    *("composer", "cabal", "huggingface/hub", "torch"),
)

# Folders that hold a home for each user, and homes that lie elsewhere.
HOME_PARENTS = ("/home", "/Users")
OTHER_HOMES = ("/root", "/var/root")
WINDOWS_DRIVES = "/mnt"

# Version managers and what they install. Their shims name no target, and some are git clones.
TOOLCHAINS_IN_HOME = (
    *(".pyenv", ".rye", ".pixi/envs", ".conda/envs", ".nvm", ".fnm", ".volta", ".nodenv"),
    *(".rustup", ".goenv", ".gvm", ".sdkman", ".jenv", ".jdks", ".rbenv", ".rvm", ".asdf"),
    *(".ghcup", ".opam", ".elan", ".juliaup", ".tfenv", ".linuxbrew", ".nix-profile"),
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx/venvs", "pipx/shared")),
    *(f".local/share/{name}" for name in ("mise", "fnm", "gem")),
    *(".local/pipx/venvs", ".local/pipx/shared", ".config/nvm"),
    *(".tool-versions", ".python-version", ".nvmrc"),
)
# Settings that an installation may hold, and where version managers keep their installations.
SETTINGS_IN_INSTALLATION = ("etc/npmrc", "pip.conf", ".condarc")
INSTALLATIONS_IN_MANAGER = (
    *("versions/*", "versions/node/*", "node-versions/*/installation"),
    *("tools/image/node/*", "installs/*/*", "envs/*"),
)
SETTINGS_IN_CARGO = ("config", "config.toml")
TOOLCHAINS_IN_SYSTEM = ("/home/linuxbrew/.linuxbrew",)
TOOLCHAIN_VARIABLES = (
    *("PYENV_ROOT", "NVM_DIR", "FNM_DIR", "VOLTA_HOME", "RUSTUP_HOME", "CARGO_HOME", "GOROOT"),
    *("GOMODCACHE", "JAVA_HOME", "SDKMAN_DIR", "RBENV_ROOT", "GEM_HOME", "ASDF_DIR"),
    *("ASDF_DATA_DIR", "MISE_DATA_DIR", "CONDA_PREFIX", "ANDROID_HOME", "DOTNET_ROOT"),
    *("FLUTTER_ROOT", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *EXTRA_AUTHORITIES,
)
