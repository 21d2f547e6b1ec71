"""Random orders of spawn, stop, steer, resume and limit changes, against a plain model of them.

It drives the real daemon. An agent's run ends only when a rule stops it or lets its model answer.
"""

import asyncio
import json
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.model import contents, steps


def hold_answers(model):
    """Make the model wait, before it answers a run's prompt, for that run's event."""
    releases = {}
    answer = model.complete

    async def complete(api, body, *rest):
        prompts = [text for text in contents(json.loads(body)) if text in releases]
        await releases[prompts[-1]].wait()
        await answer(api, body, *rest)

    model.complete = complete
    return releases


async def test_the_queue_keeps_its_promises_in_any_order_of_events(rpc, model):
    loop = asyncio.get_running_loop()
    releases = hold_answers(model)
    await rpc.call("events.subscribe")

    def do(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result(20)

    class Machine(RuleBasedStateMachine):
        agents = Bundle("agents")

        def __init__(self):
            super().__init__()
            self.line, self.slots, self.foreground, self.starts = [], [], [], []
            self.runs, self.steers, self.release = Counter(), Counter(), {}
            self.paused = False
            do(rpc.call("queue.resume"))
            self.set_limit(2)
            rpc.events.clear()

        def active(self):
            return self.line + self.slots + self.foreground

        def drain(self):
            while self.line and not self.paused and len(self.slots) < self.limit:
                self.slots.append(self.line.pop(0))
                self.starts.append(self.slots[-1])

        def begin(self, method, foreground, **params):
            prompt = f"run {len(releases)} {steps()}"
            releases[prompt] = asyncio.Event()
            agent = do(rpc.call(method, prompt=prompt, foreground=foreground, **params))["id"]
            self.release[agent] = releases[prompt]
            self.runs[agent] += 1
            if foreground:
                self.starts.append(agent)
            (self.foreground if foreground else self.line).append(agent)
            self.drain()
            return agent

        def ended(self, agent):
            for group in (self.line, self.slots, self.foreground):
                if agent in group:
                    group.remove(agent)
            loop.call_soon_threadsafe(self.release[agent].set)
            self.drain()

        @rule(target=agents, foreground=st.sampled_from([False, False, False, True]))
        def spawn(self, foreground):
            return self.begin("agents.spawn", foreground, cwd=str(rpc.repo))

        @rule(agent=agents, foreground=st.booleans())
        def resume(self, agent, foreground):
            if agent in self.active():
                assert do(rpc.refused("agents.resume", id=agent, prompt="x")).kind == "wrongState"
            else:
                self.begin("agents.resume", foreground, id=agent)

        @rule(agent=agents)
        def stop(self, agent):
            status = do(rpc.call("agents.abort", id=agent))["status"]
            assert status == "stopped" or agent not in self.active()
            self.ended(agent)

        @precondition(lambda self: self.slots or self.foreground)
        @rule(pick=st.integers(0, 20))
        def finish(self, pick):
            running = self.slots + self.foreground
            agent = running[pick % len(running)]
            self.ended(agent)
            assert do(rpc.wait(agent))["status"] == "completed"

        @rule(agent=agents)
        def steer(self, agent):
            if agent in self.active():
                do(rpc.call("agents.steer", id=agent, message="steering"))
                self.steers[agent] += 1
            else:
                assert do(rpc.refused("agents.steer", id=agent, message="x")).kind == "wrongState"

        @rule(limit=st.integers(1, 4))
        def set_limit(self, limit):
            do(rpc.call("settings.set", key="maxConcurrent", value=limit))
            self.limit = limit
            self.drain()

        @rule(paused=st.booleans())
        def set_paused(self, paused):
            do(rpc.call("queue.pause" if paused else "queue.resume"))
            self.paused = paused
            self.drain()

        @invariant()
        def the_daemon_agrees(self):
            if self.runs:
                do(rpc.get(next(iter(self.runs))))  # returns once earlier events were sent
            queue = do(rpc.call("daemon.status"))["queue"]
            assert (queue["running"], queue["queued"]) == (len(self.slots), len(self.line))
            assert [event["id"] for event in rpc.seen("started")] == self.starts
            finals = Counter(event["id"] for event in rpc.seen("completed") + rpc.seen("failed"))
            assert finals == self.runs - Counter(self.active())

        def teardown(self):
            for agent in self.active():
                self.stop(agent)
            self.the_daemon_agrees()
            for agent in self.runs:
                origins = [message.get("origin") for message in do(rpc.transcript(agent))]
                assert origins.count("steering") == self.steers[agent]

    budget = settings(max_examples=30, stateful_step_count=30)
    await asyncio.to_thread(run_state_machine_as_test, Machine, settings=budget)
