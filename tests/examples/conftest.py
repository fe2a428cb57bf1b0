import pytest
from aiohttp import web

from support.postgres import free_port
from wakeful.scheduler.home.scaffold import write_home


class Site:
    """Stands in for feeds, sites and APIs: `pages` maps a path to its status and text."""

    def __init__(self):
        self.pages, self.posts = {}, []
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    async def handle(self, request):
        if request.method == "POST":
            self.posts.append((request.path, request.headers.get("Authorization"), await request.json()))
            return web.json_response({})
        status, text = self.pages[request.path]
        return web.Response(status=status, text=text)


@pytest.fixture
async def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = Site()
    runner = web.ServerRunner(web.Server(site.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", site.port).start()
    yield site
    await runner.cleanup()


@pytest.fixture
def example(home):
    """Copies an example into the home, with one text of some files replaced, as its owner would."""

    def copy(name, edits=()):
        (home.path / ".env").unlink()
        write_home(home.path, None, name)
        for file, old, new in edits:
            text = (home.path / file).read_text()
            assert old in text
            (home.path / file).write_text(text.replace(old, new))

    return copy
