"""mcp_bridge.py: an MCP server on standard input and output, which posts each message to ours.

It is for agents that cannot connect to an MCP server over HTTP themselves.
"""

import http.client
import os
import sys
import threading

writing = threading.Lock()


def forward(line: bytes) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["AGENTFLOW_TOOLS_PORT"]))
    connection.request("POST", "/mcp", line, {"Authorization": os.environ["AGENTFLOW_TOOLS_LOGIN"]})
    if answer := connection.getresponse().read():
        with writing:
            sys.stdout.buffer.write(answer + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    for message in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(target=forward, args=[message], daemon=True).start()
