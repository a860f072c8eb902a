"""An MCP server on standard input and output, whose tools misbehave on request."""

import json
import os
import subprocess
import sys
import time

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501
TOOLS = {
    "pid": "Tell the process id.",
    "echo": "Repeat the arguments.",
    "environment": "Show the variables.",
    "weather.forecast": "Tomorrow's rain. " * 100,
    "picture": "Draw a pixel.",
    "refuse": "Answer with a protocol error.",
    "child": "Start a process that lingers.",
    "hang": "Never answer.",
    "crash": "Exit.",
    "flood": "Write one endless line.",
    "babble": "Write endless lines.",
}
SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"link": {"type": "string", "format": "uri"}, "format": {"type": "object"}},
}


def misbehave(name):
    if name == "hang":
        time.sleep(600)
    if name == "crash":
        sys.exit(f"Out of cheese, with {os.environ.get('FAULTY_TOKEN')}")
    while name == "flood":
        sys.stdout.write("x" * 100_000)
    while name == "babble":
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/message"}))
        print("noise", file=sys.stderr)


def call(name, arguments):
    misbehave(name)
    if name == "refuse":
        return {"error": {"code": -32602, "message": "Not today."}}
    if name == "picture":
        return {"result": {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}}
    value = {"pid": os.getpid(), "environment": dict(os.environ)}.get(name, arguments)
    if name == "child":
        value = subprocess.Popen(["sleep", "600"]).pid
    return {"result": {"content": [{"type": "text", "text": json.dumps(value)}]}}


def answer(method, params):
    if method == "tools/call":
        return call(params["name"], params.get("arguments"))
    if method == "tools/list":
        tools = [{"name": k, "description": v, "inputSchema": SCHEMA} for k, v in TOOLS.items()]
        second = params.get("cursor")
        return {
            "result": {"tools": tools[5:]} if second else {"tools": tools[:5], "nextCursor": "2"}
        }
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "faulty", "version": "1"}}
    return {"result": {"protocolVersion": params["protocolVersion"], **about}}


if __name__ == "__main__":
    print("A banner, which is not JSON.", flush=True)
    print("A line for the log.", file=sys.stderr)
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            reply = answer(request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
