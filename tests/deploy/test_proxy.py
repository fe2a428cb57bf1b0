"""deploy/nginx.conf in a real nginx. Needs nginx and openssl."""

import http.client
import ssl
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.postgres import free_port

pytestmark = pytest.mark.slow

MAIN = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    include site.conf;
}
"""


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {size}".encode())


@pytest.fixture
def post(tmp_path, deploy):
    """Posts through the proxy, and gives the path and size that arrived behind it, or the status."""
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", "privkey.pem", "-out", "fullchain.pem"]
    subprocess.run([*request.split(), *files], cwd=tmp_path, check=True, capture_output=True)
    port, upstream = free_port(), ThreadingHTTPServer(("127.0.0.1", 0), Upstream)
    site = (deploy / "nginx.conf").read_text().replace("/etc/letsencrypt/live/agents.example.org", str(tmp_path))
    site = site.replace(":8750", f":{upstream.server_port}").replace("listen 443", f"listen 127.0.0.1:{port}")
    (tmp_path / "site.conf").write_text(site)
    (tmp_path / "nginx.conf").write_text(MAIN)
    trust = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")

    def post(path, body=b""):
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=trust)) as connection:
            connection.request("POST", path, body)
            answer = connection.getresponse()
            return answer.read().decode() if answer.status == 200 else answer.status

    threading.Thread(target=upstream.serve_forever).start()
    with subprocess.Popen(["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        while nginx.poll() is None:
            with suppress(ConnectionRefusedError):
                post("/")
                break
            time.sleep(0.05)
        yield post
        nginx.terminate()
    upstream.shutdown()
    upstream.server_close()


def test_only_hooks_and_approval_links_pass(post, tmp_path):
    assert post("/approve/private-token") == "/approve/private-token 0"
    assert post("/hooks/triage/github?a=1", bytes(25 * 2**20)) == f"/hooks/triage/github?a=1 {25 * 2**20}"
    for path in ("/", "/login", "/api/runs", "/metrics", "/hooks/../api/runs", "/static/%2e%2e/api/runs"):
        assert post(path) == 404
    assert post("/api/../hooks/triage") == "/hooks/triage 0"
    log = (tmp_path / "access.log").read_text()
    assert "/metrics" in log
    assert "private-token" not in log
