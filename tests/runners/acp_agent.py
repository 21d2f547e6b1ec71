"""A scripted ACP agent. It plays the `@@steps` of a prompt as the scripted model does.

A step has `text`, `thinking`, a `bash` call, or `hang`; for ACP only, it may have `send` (an
update, with `fields`), `ask` (about a call), `emit` (text, `times` over), `exit`, `stop` (a stop
reason) or `report`
(more fields for the answer). A call with `needs` asks for permission first. Every frame in either
direction is logged to $ACP_STATE/log.

Arguments: `forgetful` (it loads no session), `mute`, `logged-out` (until `authenticate`), `banner`
(it also takes images), `tardy` (its stderr comes only as it leaves) and `able` (it has models and
steering: a step's `steered` waits for a message, and is the outcome, which with `late` comes after
the prompt's answer).
"""

import atexit
import json
import os
import signal
import subprocess
import sys
from functools import partial

STATE, FLAGS = os.environ["ACP_STATE"], sys.argv[1:]
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_once")
]
MODELS = {"id": "m", "category": "model", "options": [{"options": [{"value": "small"}]}]}
AFTER_ANSWER = []


def log(sender, message):
    with open(f"{STATE}/log", "a") as file:
        file.write(json.dumps([sender, message]) + "\n")


def send(**message):
    log("agent", message)
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    log("client", message := json.loads(line))
    return message


def update(session, kind, /, **fields):
    fields["sessionUpdate"] = kind
    send(method="session/update", params={"sessionId": session, "update": fields})


def say(session, kind, text):
    update(session, kind, content={"type": "text", "text": text})


def run(session, args):
    call = {"toolCallId": os.urandom(4).hex()}
    update(session, "tool_call", **call, title="Shell", name="bash", kind="execute", rawInput={})
    update(session, "tool_call_update", **call, rawInput={"command": args["command"]})
    if "needs" in args:
        asked = {"sessionId": session, "toolCall": call, "options": OPTIONS}
        send(id=call["toolCallId"], method="session/request_permission", params=asked)
        if receive()["result"]["outcome"].get("optionId") != "allow_once":
            return update(session, "tool_call_update", **call, status="failed")
    done = subprocess.run(
        ["bash", "-c", args["command"]], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    output = [{"type": "content", "content": {"type": "text", "text": done.stdout + done.stderr}}]
    status = "failed" if done.returncode else "completed"
    update(session, "tool_call_update", **call, status=status, content=output)


def save(session, script):
    with open(f"{STATE}/{session}", "w") as file:
        json.dump(script, file)


def play(session, prompt):
    with open(f"{STATE}/{session}") as file:
        script = json.load(file)
    if "@@steps " in prompt:
        script[:] = json.JSONDecoder().raw_decode(prompt.rpartition("@@steps ")[2])[0]
    while True:
        step = script.pop(0) if script else {"text": "DONE"}
        save(session, script)
        if "thinking" in step:
            say(session, "agent_thought_chunk", step["thinking"])
        if "text" in step:
            say(session, "agent_message_chunk", step["text"])
        if "hang" in step:
            assert receive()["method"] == "session/cancel"
            return {"stopReason": "cancelled", **step.get("report", {})}
        if "steered" in step:
            reply = {"id": receive()["id"], "result": {"outcome": step["steered"]}}
            AFTER_ANSWER.append(reply) if "late" in step else send(**reply)
        if "exit" in step:
            sys.exit(step["exit"])
        if "tool" in step:
            run(session, step["args"])
        elif "ask" in step:
            asked = {"sessionId": session, "toolCall": step["ask"], "options": OPTIONS}
            send(id="ask", method="session/request_permission", params=asked)
            receive()
        elif "send" in step:
            update(session, step["send"], **step["fields"])
        elif "emit" in step:
            for _ in range(step.get("times", 1)):
                sys.stdout.write(step["emit"])
            sys.stdout.flush()
        else:
            return {"stopReason": step.get("stop", "end_turn"), **step.get("report", {})}


def main():
    greet = partial(print, "scripted agent is up", file=sys.stderr, flush=True)
    if "tardy" in FLAGS:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        atexit.register(greet)
    else:
        greet()
    if "banner" in FLAGS:
        print("Welcome!", flush=True)
    while True:
        request = receive()
        method, params = request.get("method"), request.get("params")
        if "mute" in FLAGS or not method or "id" not in request:
            continue
        if method == "initialize":
            can = {"loadSession": "forgetful" not in FLAGS}
            can["promptCapabilities"] = {"image": "banner" in FLAGS}
            result = {"protocolVersion": 1, "agentCapabilities": can}
            result["_meta"] = {"steering": {"supported": "able" in FLAGS}}
        elif method == "authenticate":
            FLAGS.remove("logged-out")
            result = {}
        elif method == "session/set_config_option":
            if params["value"] != "small":
                send(id=request["id"], error={"code": -32602, "message": "Invalid params"})
                continue
            result = {}
        elif "logged-out" in FLAGS:
            send(id=request["id"], error={"code": -32000, "message": "Authentication required"})
            continue
        elif method == "session/new":
            result = {"sessionId": os.urandom(4).hex()}
            save(result["sessionId"], [])
        elif method == "session/load":
            say(params["sessionId"], "agent_message_chunk", "a replay")
            result = {}
        else:
            result = play(params["sessionId"], params["prompt"][0]["text"])
        if "able" in FLAGS and method in ("session/new", "session/load"):
            result["configOptions"] = [MODELS]
        send(id=request["id"], result=result)
        while AFTER_ANSWER:
            send(**AFTER_ANSWER.pop())


if __name__ == "__main__":
    main()
