"""One peer, in the peers' environment: `runner.py KIND MODEL_URL DATABASE`. It takes orders as JSON lines.

Each gets what its documentation offers for speed and what Wakeful has: uvloop, the SDK's aiohttp transport, agents
built once, and a frozen garbage collector.
"""

import asyncio
import gc
import json
import sqlite3
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop
from openai import AsyncOpenAI, DefaultAioHttpClient
from workload import INSTRUCTIONS, TOOLS, Tool

KIND, MODEL_URL, DATABASE = sys.argv[1:]
Run = Callable[[], Awaitable[str]]


async def langgraph(model: str, tools: list[Tool]) -> Run:
    import aiosqlite
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    chat = ChatOpenAI(model=model, base_url=MODEL_URL, api_key="none", http_async_client=DefaultAioHttpClient())
    saver = AsyncSqliteSaver(await aiosqlite.connect(DATABASE))
    graph = create_agent(chat, tools, system_prompt=INSTRUCTIONS, checkpointer=saver)

    async def run() -> str:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000}
        state = await graph.ainvoke({"messages": [("user", "go")]}, config, durability="sync")
        return state["messages"][-1].content

    return run


async def pydantic(model: str, tools: list[Tool], **options: Any) -> Run:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    pydantic_ai.BANNER_ENABLED = False
    client = AsyncOpenAI(base_url=MODEL_URL, api_key="none", http_client=DefaultAioHttpClient())
    chat = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))
    agent = pydantic_ai.Agent(chat, name="bench", instructions=INSTRUCTIONS, tools=tools, **options)

    async def run() -> str:
        return (await agent.run("go", usage_limits=pydantic_ai.UsageLimits(request_limit=1000))).output

    return run


async def dbos(model: str, tools: list[Tool], queued: bool = False) -> Run:
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    url = DATABASE
    if "://" not in DATABASE:
        url = f"sqlite:///{DATABASE}"
        # DBOS leaves SQLite with its rollback journal. The others use a WAL, which the file remembers.
        sqlite3.connect(DATABASE).execute("PRAGMA journal_mode = WAL").connection.close()
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    # A tool's result is committed only if the tool is a step.
    plain = await pydantic(model, [DBOS.step()(tool) for tool in tools], capabilities=[DBOSDurability()])
    workflow = DBOS.workflow()(plain)
    DBOS.launch()
    if not queued:
        return workflow
    queue = await DBOS.register_queue_async("runs")

    async def run() -> str:
        return await (await queue.enqueue_async(workflow)).get_result(polling_interval_sec=0.05)

    return run


KINDS = {"langgraph": langgraph, "pydantic": pydantic, "dbos": dbos, "dbos-queue": lambda *of: dbos(*of, queued=True)}


async def main() -> None:
    agent = json.loads(input())
    run = await KINDS[KIND](agent["model"], TOOLS[: agent["tools"]])
    slots = asyncio.Semaphore(64)

    async def in_turn() -> str:
        async with slots:
            return await run()

    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    while order := await asyncio.to_thread(sys.stdin.readline):
        began = time.time()
        results = await asyncio.gather(*(in_turn() for _ in range(int(order))))
        assert set(results) == {"All done."}, results
        print(json.dumps([began, time.time()]), flush=True)


uvloop.run(main())
