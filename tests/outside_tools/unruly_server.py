"""An MCP server over stdio that misbehaves on request. It starts in milliseconds."""

import json
import os
import subprocess
import sys

TOOLS = ("where", "crash", "hang", "flood", "long", "spawn", "shell", "odd.name")
ITEM = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
DEEP = '{"a":' * 1000 + "1" + "}" * 1000


def call(name, arguments):
    if name == "shell":
        return subprocess.getoutput(f"exec </dev/null; {arguments['command']}")
    if name == "crash":
        sys.exit(f"out of luck with {os.environ['MY_TOKEN']}")
    if name == "flood":
        while True:
            sys.stdout.write("x" * (1 << 20))
    if name == "spawn":
        child = subprocess.Popen(["sleep", "60"], start_new_session=True, stdout=subprocess.DEVNULL)
        return json.dumps([os.getpid(), os.getppid(), child.pid])
    if name == "long":
        return os.environ.get("LONG", "line\n") * int(os.environ.get("TIMES", 300_000))
    place = {"cwd": os.getcwd(), "folder": os.stat(".").st_ino}
    return json.dumps({"pid": os.getpid(), **place, "env": dict(os.environ)})


def reply_to(request):
    method, params = request.get("method"), request.get("params", {})
    if "id" not in request or params.get("name") == "hang":
        return None
    if method == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        answer = {"result": result | {"serverInfo": {"name": "unruly", "version": "1"}}}
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        tools += [
            {"name": f"get_item_{n}", "description": f"Reads item {n}.", "inputSchema": ITEM}
            for n in range(int(os.environ.get("ITEMS", 0)))
        ]
        answer = {"result": {"tools": tools}}
    elif params.get("arguments") == {"deep": True}:
        answer = {"result": {"content": [], "structuredContent": "DEEP"}}
    elif method == "tools/call":
        text = call(params["name"], params.get("arguments"))
        answer = {"result": {"content": [{"type": "text", "text": text}]}}
    else:
        answer = {"error": {"code": -32601, "message": "No such method."}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}).replace('"DEEP"', DEEP)


def serve():
    for line in sys.stdin:
        if reply := reply_to(json.loads(line)):
            print(reply, flush=True)


if __name__ == "__main__":
    serve()
