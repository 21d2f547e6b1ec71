"""The tiny project that the agents work on. Its discount is a hundred times too large."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# Without -B, a fix made within a second of the first run could lose to cached bytecode.
TEST_COMMAND = (os.path.basename(sys.executable), "-B", "-m", "unittest")

FILES = {
    "shop/__init__.py": "",
    "shop/prices.py": """\
def discounted(cents, percent):
    return cents - round(cents * percent)
""",
    "shop/cart.py": """\
from shop.prices import discounted


def total(items, percent_off=0):
    # TODO: refuse a negative quantity
    cents = sum(price * quantity for price, quantity in items)
    return discounted(cents, percent_off)
""",
    "shop/receipt.py": """\
from shop.cart import total


def receipt(items):
    # TODO: support other currencies
    return f"Total: ${total(items) / 100:.2f}"
""",
    "test_cart.py": """\
import unittest

from shop.cart import total


class CartTest(unittest.TestCase):
    def test_adds_up_the_items(self):
        self.assertEqual(total([(250, 2), (500, 1)]), 1000)

    def test_takes_ten_percent_off(self):
        self.assertEqual(total([(1000, 1)], percent_off=10), 900)
""",
}


class Project:
    def __init__(self, folder: Path, env: Mapping[str, str]) -> None:
        self.folder = folder
        self._env = env

    async def create(self) -> None:
        for name, content in FILES.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(content)
        identity = ("-c", "user.name=demo", "-c", "user.email=demo@example.invalid")
        await self._git("init", "-q", "-b", "main")
        await self._git("add", ".")
        await self._git(*identity, "commit", "-qm", "Open the shop")

    async def is_untouched(self) -> bool:
        return not await self._git("status", "--porcelain", "--untracked-files=no")

    async def run_tests(self) -> subprocess.CompletedProcess[str]:
        return await self._run(*TEST_COMMAND)

    async def _git(self, *arguments: str) -> str:
        done = await self._run("git", *arguments)
        if done.returncode:
            raise ChildProcessError(f"git failed: {done.stdout}")
        return done.stdout

    async def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return await asyncio.to_thread(
            subprocess.run,
            command,
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            # Out of Ctrl-C's reach: the demo ends things in its own order.
            start_new_session=True,
        )
