"""A small ACP agent for the tests: scripted_acp.py OPTION...

It asks the scripted model at $AGENTFLOW_BASE_URL, and runs the calls in the reply. A call of a
function in OWN is its own doing, which includes each fault. Any other goes to the MCP server.
"""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from pathlib import Path

OPTIONS = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
HOME = Path.home()
numbers = itertools.count(1)
answers = {}
cancelled = threading.Event()
writing = threading.Lock()


class Refused(Exception):
    pass


class Ended(Exception):
    pass


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def post(url, body, headers=()):
    headers = {"Content-Type": "application/json", **dict(headers)}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as r:
        return json.load(r)


class Session:
    def __init__(self, name, params):
        self.name, self.folder, self.model = name, Path(params["cwd"]), OPTIONS.get("model", "own")
        self.file = HOME / f"{name}.json"
        self.messages, self.cost = [], 0
        (self.server,) = params["mcpServers"]
        if "command" in self.server:
            env = {one["name"]: one["value"] for one in self.server["env"]}
            argv = [self.server["command"], *self.server["args"]]
            self.bridge = subprocess.Popen(argv, env=env, stdin=-1, stdout=-1, text=True)
        self.mcp("initialize", protocolVersion="2025-06-18")
        self.tools = self.mcp("tools/list")["tools"]

    def mcp(self, method, **params):
        message = {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": params}
        if "command" in self.server:
            print(json.dumps(message), file=self.bridge.stdin, flush=True)
            return json.loads(self.bridge.stdout.readline())["result"]
        headers = [(one["name"], one["value"]) for one in self.server["headers"]]
        return post(self.server["url"], message, headers)["result"]

    def update(self, kind, /, **fields):
        update = {"sessionUpdate": kind, **fields}
        send(method="session/update", params={"sessionId": self.name, "update": update})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def may(self, call):
        options = [
            {"optionId": kind, "name": kind, "kind": kind}
            for kind in ("allow_always", "allow_once", "reject_once")
        ]
        answers[number := next(numbers)] = queue.Queue()
        params = {"sessionId": self.name, "toolCall": call, "options": options}
        send(id=number, method="session/request_permission", params=params)
        return answers[number].get()["outcome"].get("optionId") == "allow_once"

    def tool(self, action, *, ask=True, **call):
        call["toolCallId"] = f"own-{next(numbers)}"
        self.update("tool_call", **call)
        allowed = not ask or self.may({"toolCallId": call["toolCallId"]})
        text = str(action()) if allowed else "Refused."
        content = [{"type": "content", "content": {"type": "text", "text": text}}]
        status = "completed" if allowed else "failed"
        self.update(
            "tool_call_update", toolCallId=call["toolCallId"], status=status, content=content
        )
        return text

    def run(self, name, arguments):
        if name in OWN:
            return str(OWN[name](self, **arguments))

        def action():
            return self.mcp("tools/call", name=name, arguments=arguments)["content"][0]["text"]

        return self.tool(action, title=f"mcp__agentflow__{name}", kind="other")

    def prompt(self, blocks):
        cancelled.clear()
        self.messages.append({"role": "user", "content": blocks})
        used = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
        try:
            while not cancelled.is_set():
                self.step(used)
            raise Ended("cancelled")
        except Ended as ended:
            return {"stopReason": str(ended), **({} if "no-usage" in OPTIONS else {"usage": used})}

    def step(self, used):
        body = {"model": self.model, "messages": self.messages, "tools": self.tools}
        reply = post(
            f"{os.environ['AGENTFLOW_BASE_URL']}/chat/completions", {**body, "session": self.name}
        )
        message, counts = reply["choices"][0]["message"], reply["usage"]
        for ours, theirs in zip(used, ("prompt", "completion", "total"), strict=True):
            used[ours] += counts[f"{theirs}_tokens"]
        self.messages.append(message)
        for half in (message["content"][:3], message["content"][3:]):
            self.say(half)
        self.cost += 0.25
        if "no-usage" not in OPTIONS:
            cost = {"amount": self.cost, "currency": "USD"}
            self.update("usage_update", used=counts["total_tokens"], size=10**6, cost=cost)
        self.file.write_text(json.dumps(self.messages))
        for call in message.get("tool_calls", ()):
            text = self.run(call["function"]["name"], json.loads(call["function"]["arguments"]))
            self.messages.append({"role": "tool", "content": text})
        if "tool_calls" not in message:
            raise Ended("end_turn")


def own_write(session, path, content, ask=True):
    file = session.folder / path
    locations = [{"path": str(file)}]
    write = lambda: attempt(lambda: file.write_text(content))  # noqa: E731
    return session.tool(write, ask=ask, title=f"Write {path}", kind="edit", locations=locations)


def own_read(session, path):
    file = session.folder / path
    return session.tool(file.read_text, title=path, kind="read", rawInput={"file_path": str(file)})


def own_shell(session, command, title=None, ask=True):
    run = lambda: subprocess.getoutput(command)  # noqa: E731
    given = {"command": command}
    return session.tool(run, ask=ask, title=title or command, kind="execute", rawInput=given)


def attempt(action):
    try:
        return action()
    except OSError as error:
        return f"Failed: {error}"


def fail(error):
    raise error


def wait_for_cancel(session):
    session.update("tool_call", toolCallId="slow", title="Think", kind="think")
    cancelled.wait()
    session.say("I was cancelled.")


OWN = {
    "own_write": own_write,
    "own_read": own_read,
    "own_shell": own_shell,
    "wait_for_cancel": wait_for_cancel,
    "python": lambda session, code: attempt(lambda: eval(code, {**globals(), "session": session})),
    "exit": lambda session, words: (print(words, file=sys.stderr, flush=True), os._exit(3)),
    "hang": lambda session: time.sleep(10_000),
    "print": lambda session, line, times=1: print(line * times, flush=True),
    "stop": lambda session, reason: fail(Ended(reason)),
    "error": lambda session, code, message: fail(Refused(code, message)),
}
sessions = {}


def answer(method, params):
    if method == "initialize":
        can = {
            "loadSession": "no-load" not in OPTIONS,
            "mcpCapabilities": {"http": "stdio" not in OPTIONS},
            "promptCapabilities": {"image": "no-images" not in OPTIONS},
        }
        about = {"name": "scripted", "version": os.environ.get("SCRIPTED_VERSION", "")}
        version = int(OPTIONS.get("protocol", 1))
        return {"protocolVersion": version, "agentCapabilities": can, "agentInfo": about}
    if method == "session/new":
        if "login" in OPTIONS and not (HOME / OPTIONS["login"]).exists():
            raise Refused(-32000, "Authentication required")
        sessions[name] = Session(name := uuid.uuid4().hex, params)
        return {"sessionId": name}
    if method == "session/load":
        session = sessions[params["sessionId"]] = Session(params["sessionId"], params)
        if "forgets" in OPTIONS or not session.file.exists():
            raise Refused(-32002, "No such session")
        session.messages = json.loads(session.file.read_text())
        session.say("An old message.")
        return {}
    session = sessions[params["sessionId"]]
    if method == "session/set_config_option":
        if params["value"] == "unknown":
            raise Refused(-32602, "No such model")
        session.model = params["value"]
        return {"configOptions": []}
    return session.prompt(params["prompt"]) if method == "session/prompt" else {}


def respond(message):
    try:
        send(id=message["id"], result=answer(message["method"], message["params"]))
    except Refused as refused:
        send(id=message["id"], error=dict(zip(("code", "message"), refused.args, strict=True)))


if __name__ == "__main__":
    for received in map(json.loads, sys.stdin):
        if "method" not in received:
            with contextlib.suppress(KeyError):
                answers[received["id"]].put(received["result"])
        elif received["method"] == "session/cancel":
            cancelled.set()
        elif "id" in received:
            threading.Thread(target=respond, args=[received], daemon=True).start()
