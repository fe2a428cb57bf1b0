import httpx

from support.home import HOOK, HOOK_SECRET
from support.model_server import call, finish
from wakeful.agents.prompt import style


async def test_a_webhook_may_have_no_body(home, model, monkeypatch):
    monkeypatch.setattr(style, "STANDARD", style.SMALL_MODEL)
    home.agent(triggers=[HOOK], tools=["remember"])
    model.script(call("remember", title="Rule", text="Never on a Friday."), finish(), finish())
    await home.run()
    async with httpx.AsyncClient(trust_env=False) as client:
        answer = await client.post(f"{home.url}/hooks/a", headers={"Authorization": f"Bearer {HOOK_SECRET}"})
    assert (await home.ended(answer.json()["run_id"])).status == "done"
    assert "Never on a Friday.)\n\nNow do your job with this:\n(empty)" in model.requests[-1].text
