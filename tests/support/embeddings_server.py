"""A provider of embeddings, in the test's own loop, that keeps its own bill."""

from aiohttp import web

TOPICS = (("dog", "puppy"), ("car", "vehicle"), ("tea", "drink"))


class EmbeddingsServer:
    """Its vectors say which topics a text mentions. Its model `reversed` reverses them."""

    def __init__(self):
        self.fault = lambda texts: None
        """This may give a request the fault `down`, `hang_up`, `no_usage` or `no_vectors`."""
        self.requests = []
        self.billed = 0

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/v1/embeddings", self._embed)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _embed(self, request):
        body = await request.json()
        texts, fault = body["input"], self.fault(body["input"])
        self.requests.append(texts)
        if fault == "down":
            return web.json_response({"error": {"message": "down"}}, status=500)
        if fault == "hang_up":
            request.transport.abort()
            return web.Response()
        tokens = sum(len(text) // 4 + 1 for text in texts)
        self.billed += tokens
        topics = TOPICS[::-1] if body["model"] == "reversed" else TOPICS
        embeddings = [[float(any(word in text for word in topic)) for topic in topics] for text in texts]
        data = [{"index": at, "embedding": each} for at, each in enumerate(embeddings) if fault != "no_vectors"]
        usage = {} if fault == "no_usage" else {"usage": {"prompt_tokens": tokens, "total_tokens": tokens}}
        return web.json_response({"data": data, **usage})
