import html
import re
from email.message import EmailMessage
from urllib.parse import quote

from support.run_states import hand_in

NAME, CONTENT = "Bericht März; 100% #1 'é'&.html", b"<script>alert(1)</script>"


async def test_a_file_is_a_download_for_the_owner_alone(store, api, owner, stranger):
    run_id = await store.write(hand_in, {NAME: CONTENT})
    [listed] = (await api.get(f"/api/runs/{run_id}/files")).json()
    assert (await api.get(f"/api/runs/{run_id}")).json()["files"] == [listed]
    link = html.unescape(re.search(r'download href="(.*?)"', (await owner.get(f"/runs/{run_id}")).text)[1])
    in_api = f"/api/runs/{run_id}/files/{quote(listed['name'])}"
    for response in (await owner.get(link), await api.get(in_api)):
        assert (response.content, response.headers["content-type"]) == (CONTENT, "application/octet-stream")
        assert response.headers["x-content-type-options"] == "nosniff"
        header = EmailMessage()
        header["content-disposition"] = re.sub(r' filename="[\w. ()-]+";', "", response.headers["content-disposition"])
        assert (header.get_content_disposition(), header.get_filename()) == ("attachment", NAME)
    assert [(await stranger.get(path)).status_code for path in (link, in_api)] == [303, 401]
    assert (await api.get(f"/api/runs/{run_id}/files/other%00")).status_code == 404
