"""Writes the notification for an outbox message: a JSON payload for programs, and a title and parts for people."""

import hashlib
import json
from typing import TYPE_CHECKING, Any, cast

from ...state.common.clock import iso
from ...state.common.formatting import money
from ...state.db.transaction import Tx
from ...state.outbox.alerts import OUTAGE, SHARED_CAUSES, is_request
from ...state.outbox.snapshot import RunSnapshot
from ...state.outbox.subscriptions import EVERY_AGENT
from ...state.queue import journal, requests, run_files, runs
from ...state.queue.entries import EndEntry
from ...state.queue.requests import Request
from ...state.rows import MessageRow, RunRow
from ...state.types import EndReason, MessageKind, WaitReason
from ..admin.tokens import approval_link, owner_token
from ..formatting import RESTORED_REQUEST, decision_commands, one_line, pluralise, request_remark, result_repeats_output
from ..invisible import exact_call, reveal
from ..reports.history import run_report
from .parts import Notification, Part, defuse, without_controls

if TYPE_CHECKING:
    from ..home.loader import Home
    from ..reports.types import RunReport

Payload = dict[str, Any]

MAX_DEFAULT_SUBJECT = 100
LINK_LIFETIME = 3 * 86400

# The topic of a notification is the kind of its message or, for a request, the reason why the run waits.
_HEADLINES: dict[str, str] = {
    MessageKind.DONE: "is done",
    MessageKind.FAILED: "failed",
    MessageKind.STOPPED: "was stopped",
    MessageKind.CANCELLED: "was cancelled",
    MessageKind.SKIPPED: "had nothing to do",
    MessageKind.WAITING: "is waiting",
    MessageKind.PROBLEM: "has a problem",
    MessageKind.RECOVERED: "has recovered",
    WaitReason.APPROVAL: "needs your approval",
    WaitReason.QUESTION: "has a question",
}
_SHARED_ACCOUNT_NOTE = (
    "\nOther agents that fail this way get no message of their own: `wakeful runs --status failed` lists their runs."
)
_TONES: dict[str, str] = {
    MessageKind.DONE: "success",
    MessageKind.RECOVERED: "success",
    MessageKind.FAILED: "failure",
    MessageKind.SKIPPED: "info",
    MessageKind.CANCELLED: "info",
}


def compose(tx: Tx, message: MessageRow, home: "Home") -> Notification | None:
    """Return the notification, or None if the message is a request that has been settled meanwhile."""
    agent = None if message.agent == EVERY_AGENT else message.agent
    payload: Payload = {"id": None, "agent": agent, "status": None}
    links, topic, files = {}, message.kind, []
    if message.run and message.run_id and (run := runs.find(tx, message.run_id)):
        snapshot = RunSnapshot.from_json(message.run).apply_to(run)
        payload = dict(run_report(snapshot))
        files = run_files.from_column(snapshot.files) if message.kind != MessageKind.RECOVERED else []
        if message.cause and is_request(message.kind, message.cause):
            if not (request := _open_request(tx, run, snapshot)):
                return None
            wait = request.wait
            payload["request"] = {
                "call": request.id,
                "tool": wait.tool,
                "arguments": wait.arguments or None,
                "text": wait.text,
            } | ({"restored": True} if run.quarantine else {})
            links, topic = _approval_links(home, snapshot, request.id, message), message.cause
    payload |= {"event": message.kind, "time": iso(message.created_at)}
    payload |= {"reason": message.cause, "detail": message.detail}
    if message.repeats:
        is_recovery = message.kind in (MessageKind.DONE, MessageKind.SKIPPED, MessageKind.RECOVERED)
        payload["recovered_after" if is_recovery else "repeats"] = message.repeats
    if public_url := home.settings.public_url:
        page = f"runs/{payload['id']}" if payload["id"] else f"agents/{agent}" if agent else ""
        links["url"] = f"{public_url}/{page}"
    payload = home.secrets.scrub_all(payload)
    headline = "has a new name" if message.cause == "renamed" else _HEADLINES[topic]
    content = [part for part in _content(payload, topic) if part.text]
    title, subject = _titles(f"{agent or 'Wakeful'} {headline}", message, content)
    identity = hashlib.sha256(f"{message.number} {message.created_at!r} {message.target}".encode()).hexdigest()[:32]
    payload |= links | {"subject": subject}
    next_steps = [part for part in _next_steps(payload, topic) if part.text]
    tone = _TONES.get(topic, "warning")
    notification = Notification(f"msg_{identity}", title, subject, tone, payload, content, next_steps, files)
    payload["text"] = defuse("\n\n".join([title, *(part.text for part in notification.parts())]))
    return notification


def _titles(news: str, message: MessageRow, content: list[Part]) -> tuple[str, str]:
    """Return the title for a chat, and the subject. The owner's subject hides no bad news."""
    is_done = message.kind == MessageKind.DONE
    if message.subject:
        title = message.subject if is_done else f"{message.subject}: {news}"
        return title, title
    result = next((part.text for part in content if part.kind == "markdown"), "") if is_done else ""
    if not result:
        return news, news
    from .markdown import first_line

    line = first_line(without_controls(result))
    return news, one_line(f"{message.agent}: {line}", MAX_DEFAULT_SUBJECT) if line else news


def _open_request(tx: Tx, run: RunRow, snapshot: RunRow) -> Request | None:
    """Return the request that the message is about, unless it has since been settled, asked again or has expired."""
    request = next(reversed(requests.history(tx, run)), None)
    if not request or request.answer or request.wait.position >= snapshot.length:
        return None
    has_expired = snapshot.ready_at is not None and snapshot.ready_at <= tx.now
    has_ended = any(isinstance(entry, EndEntry) for entry in journal.read(tx, run.number, snapshot.length))
    return None if has_expired or has_ended else request


def _approval_links(home: "Home", run: RunRow, call: str, message: MessageRow) -> dict[str, str]:
    if not home.settings.public_url:
        return {}
    token, expires = owner_token(home.path, home.secrets), run.ready_at or message.created_at + LINK_LIFETIME
    return {"approve_url": approval_link(home.settings.public_url, token, run.id, call, expires)}


def _content(payload: Payload, topic: str) -> list[Part]:
    parts = []
    if failures := payload.get("recovered_after"):
        parts.append(Part("text", f"It has recovered, after {pluralise(failures, 'run')} that failed or stopped."))
    if repeats := payload.get("repeats"):
        among = ", to this agent or others" if payload["reason"] in SHARED_CAUSES else ""
        parts.append(Part("text", f"This happened {pluralise(repeats, 'more time')}{among}. The latest:"))
    if request := payload.get("request"):
        parts += _request(request, topic)
    elif topic in (MessageKind.FAILED, MessageKind.STOPPED):
        # The detail of a failure that the model declared is its result.
        is_declared = payload["detail"] and payload["detail"] == payload.get("result")
        cause = "" if is_declared else ": ".join(filter(None, (payload["reason"], payload["detail"])))
        parts += [Part("text", cause), _result(payload)]
    elif topic != MessageKind.RECOVERED or payload["reason"] == OUTAGE:
        parts.append(_result(payload) if payload.get("result") else Part("text", payload["detail"] or ""))
    return parts


def _result(payload: Payload) -> Part:
    if payload.get("result") and result_repeats_output(cast("RunReport", payload)):
        return Part("code", json.dumps(payload["output"], indent=2, ensure_ascii=False))
    return Part("markdown", payload.get("result") or "")


def _request(request: Payload, topic: str) -> list[Part]:
    parts = [Part("text", reveal(request_remark(request)))]
    if topic == WaitReason.APPROVAL and request["tool"]:
        parts.append(Part("code", exact_call(request["tool"], request["arguments"] or {})))
    return [*parts, Part("text", RESTORED_REQUEST)] if request.get("restored") else parts


def _next_steps(payload: Payload, topic: str) -> list[Part]:
    run_id = payload["id"]
    commands: dict[str, str] = {
        MessageKind.FAILED: f"To go on: wakeful resume {run_id}",
        MessageKind.STOPPED: f"To go on: wakeful resume {run_id}",
    }
    if request := payload.get("request"):
        is_question = topic == WaitReason.QUESTION
        commands[topic] = "\n".join(decision_commands(run_id, request["call"], is_question=is_question))
    if payload["reason"] == EndReason.ACCOUNT:
        commands[MessageKind.FAILED] += _SHARED_ACCOUNT_NOTE
    summary = run_id and f"Run {run_id}: {pluralise(payload['steps'], 'step')}, {money(payload['usd'])}"
    link = payload.get("approve_url") or payload.get("url", "")
    return [Part("link", link), Part("text", commands.get(topic, "")), Part("note", summary or "")]
