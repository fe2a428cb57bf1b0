"""The least that stores a signed webhook, with one commit each: `hooks.py PORT DATABASE SECRET`."""

import hmac
import sqlite3
import sys

import uvicorn
from fastapi import FastAPI, HTTPException, Request

PORT, DATABASE, SECRET = sys.argv[1:]
app = FastAPI()
database = sqlite3.connect(DATABASE, isolation_level=None)
database.executescript(
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (id INTEGER PRIMARY KEY, body BLOB)"
)


@app.post("/hooks/{agent}", status_code=202)
async def hook(agent: str, request: Request) -> dict[str, int | None]:
    body = await request.body()
    signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
    if not hmac.compare_digest(signature, request.headers.get("x-hub-signature-256", "")):
        raise HTTPException(401)
    return {"event_id": database.execute("INSERT INTO events (body) VALUES (?)", [body]).lastrowid}


uvicorn.run(app, port=int(PORT), log_level="error", access_log=False)
