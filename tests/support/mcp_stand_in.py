"""An MCP server over stdio that lists one tool a page, and can fail, crash and hang. Plain JSON, to start quickly.

Its argument, if any, is a JSON file with scripted replies.
"""

import json
import os
import pathlib
import sys
import time

NAMES = ["pid", "echo", "fail", "crash", "hang", "odd.name/" + "x" * 70]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


def answer(method, params):
    if method == "initialize":
        server = {"name": "stand-in", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        page = int(params.get("cursor") or 0)
        listed = {"tools": [{"name": NAMES[page], "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}]}
        return listed | ({"nextCursor": str(page + 1)} if page + 1 < len(NAMES) else {})
    if method != "tools/call":
        return None
    if params["name"] == "crash":
        sys.exit(f"lost {os.environ.get('GIVEN')}")
    if params["name"] == "hang":
        time.sleep(100)
    if params["name"] == "arguments":
        return {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
    text = str(os.getpid()) if params["name"] == "pid" else os.path.expandvars(params["arguments"].get("text", ""))
    return {"content": [{"type": "text", "text": text}], "isError": params["name"] == "fail"}


def scripted(request, script):
    """A script gives the whole reply for each method, and for each tool by its name."""
    if request["method"] == "server/discover" and script.get("ends_on_unknown_methods"):
        sys.exit("unknown method")
    return script.get((request.get("params") or {}).get("name") or request["method"])


if __name__ == "__main__":
    script = json.loads(pathlib.Path(sys.argv[1]).read_text()) if sys.argv[1:] else {}
    for request in map(json.loads, sys.stdin):
        if "id" in request and not (reply := scripted(request, script)):
            result = answer(request["method"], request.get("params") or {})
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
