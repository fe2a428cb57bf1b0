from typing import Literal

import httpx

from wakeful.agents import Context, tool

API = "https://api.github.com"


@tool(effect="idempotent")
def label_issue(label: Literal["bug", "enhancement", "question", "documentation"], ctx: Context) -> str:
    """Add a label to the issue that you were given."""
    body = ctx.event["body"]
    httpx.post(
        f"{API}/repos/{body['repository']['full_name']}/issues/{body['issue']['number']}/labels",
        headers={"Authorization": f"Bearer {ctx.secret('GITHUB_TOKEN')}"},
        json={"labels": [label]},
        timeout=30,
    ).raise_for_status()
    return f"The issue is labelled {label}."
