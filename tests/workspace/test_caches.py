"""Caches that a variable has moved."""

import os

from tests.support.repo import write_files
from tests.workspace.fixtures import sh

MOVED = ("UV_CACHE_DIR", "npm_config_cache", "CARGO_HOME", "CARGO_TARGET_DIR", "GRADLE_USER_HOME")


async def test_moved_caches_are_writable_and_the_real_ones_stay_unchanged(sandboxed, root):
    home = sandboxed.home
    folders = {name: home / "moved" / name for name in MOVED} | {"GOCACHE": root / "go"}
    for folder in (*folders.values(), home / "xdg/pip"):
        write_files(folder, {"old": "old\n"})
    secrets = ["moved/GRADLE_USER_HOME/gradle.properties", "moved/npm_config_cache/_logs/a"]
    secrets += ["moved/CARGO_HOME/credentials.toml", "xdg/mozilla/a", "moved/other"]
    write_files(home, dict.fromkeys(secrets, "private\n"))
    sandboxed.env |= {name: str(folder) for name, folder in folders.items()}
    sandboxed.env |= {"XDG_CACHE_HOME": f"{home}/xdg", "GOMODCACHE": f"{home}/not/yet"}
    workspace = await sandboxed.open()
    places = " ".join(f"${name}" for name in (*folders, "XDG_CACHE_HOME/pip"))
    if await sh(workspace, "cat $GOCACHE/old || echo no overlays") == "old\n":
        script = f"for f in {places}; do cat $f/old; echo new > $f/old; cat $f/old; done"
        assert (await sh(workspace, script)).split() == ["old", "new"] * 7
    await sh(workspace, "mkdir -p $UV_CACHE_DIR/a $XDG_CACHE_HOME/a $GOMODCACHE/a")
    assert "private" not in await sh(workspace, f"cd; cat {' '.join(secrets)}; true")
    assert {(each / "old").read_text() for each in (*folders.values(), home / "xdg/pip")} == {
        "old\n"
    }
    assert os.listdir(folders["UV_CACHE_DIR"]) == ["old"] and not (home / "not").exists()


async def test_a_variable_opens_no_wide_folder_and_follows_no_link_in_the_workspace(
    sandboxed, folder
):
    home = sandboxed.home
    secrets = ["notes", ".config/app/a", ".ssh/id", "papers/a"]
    write_files(home, dict.fromkeys(secrets, "private\n"))
    (folder / "link").symlink_to(home / "papers")
    named = {"UV_CACHE_DIR": home, "XDG_CACHE_HOME": home, "GOCACHE": home / ".config"}
    named |= {"PIP_CACHE_DIR": home / ".ssh", "CCACHE_DIR": folder / "link", "DENO_DIR": "/"}
    sandboxed.env |= {name: str(path) for name, path in named.items()}
    workspace = await sandboxed.open()
    assert "private" not in await sh(workspace, f"cd; cat {' '.join(secrets)}; true")
    await sh(workspace, "mkdir -p " + " ".join(f"${name}/new" for name in named))
    assert not list(home.rglob("new"))
