"""STAC Items, collections of them, and a search of an API that pages."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pystac
import pytest

import bayesedge
from tests.jobs.rig import archive, assert_same_pixels, contents, file_server, job_file, statuses


def item(name, href, days_ago=0, collection="optical", west=10):
    when = datetime.now(UTC) - timedelta(days_ago)
    return {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": name,
        "collection": collection,
        "geometry": {"type": "Point", "coordinates": [west, 45]},
        "bbox": [west, 45, west, 45],
        "properties": {"datetime": when.strftime("%Y-%m-%dT%H:%M:%SZ")},
        "links": [],
        "assets": {"data": {"href": str(href), "type": "image/tiff"}},
    }


class Api(BaseHTTPRequestHandler):
    """Two Items to a page, and a 503 for every third request."""

    def do_POST(self):
        terms = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        if self.path != "/v1/search" or self.server.requests % 3 == 0:
            self.send_error(503 if self.path == "/v1/search" else 404)
            return
        since, (west, _, east, _) = terms["datetime"].split("/")[0], terms["bbox"]
        found = [
            each
            for each in self.server.items
            if each["collection"] in terms["collections"]
            and each["properties"]["datetime"] >= since
            and west <= each["bbox"][0] <= east
        ]
        start = terms.get("token", 0)
        further = {
            "rel": "next",
            "method": "POST",
            "href": f"{self.server.url}/search",
            "body": terms | {"token": start + 2},
        }
        page = {
            "type": "FeatureCollection",
            "features": found[start : start + 2],
            "links": [further][: len(found) > start + 2],
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/v1", 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_search_reads_every_page_and_signs_each_read(api, tmp_path):
    sources = archive(tmp_path / "archive", 5)
    search = {"stac": api.url, "collections": "optical", "bbox": [9, 44, 11, 46], "last_days": 7}
    job = job_file(tmp_path, sources=[search], output="edges/{collection}/{date}/{id}.tif")
    with file_server(tmp_path / "archive") as server:
        urls = [server.url(source.name) for source in sources]
        api.items = [item(f"i{day}", url, day) for day, url in enumerate(urls)]
        api.items += [item("old", urls[0], 8), item("radar", urls[0], 0, "radar"), item("far", urls[0], west=50)]
        for token, status in ((1, "done"), (2, "skipped")):
            with server.set(server.token, token):
                report = bayesedge.run(job, sign=lambda url: f"{url}?sig=secret{server.token.value}")
            assert statuses(report) == [status] * 5, report
    date = api.items[4]["properties"]["datetime"][:10]
    assert_same_pixels(tmp_path / f"edges/optical/{date}/i4.tif", sources[4])
    assert not any(b"secret" in (content or b"") for content in contents(tmp_path / "edges").values())


def test_a_failed_search_costs_only_its_own_scenes(api, tmp_path):
    archive(tmp_path / "archive", 1)
    search = {"stac": f"{api.url}/absent?key=secret", "collections": ["optical"]}
    report = bayesedge.run(job_file(tmp_path, sources=[search, "archive/*.tif"]))
    assert statuses(report) == ["failed", "done"]
    assert "secret" not in json.dumps(report)


def test_items_collections_and_catalogues_are_sources(tmp_path):
    sources = archive(tmp_path / "stac/data", 5)
    names = ["../../escape", "{id} é", "..", "linked", "object"]

    def saved(name, content):
        (tmp_path / "stac" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "stac" / name).write_text(json.dumps(content))

    saved("item.json", item(names[0], "data/s0.tif"))
    features = [item(names[1], "./data/s1.tif"), {"id": "no assets"}, item(names[2], sources[2])]
    saved("items.geojson", {"type": "FeatureCollection", "features": features})
    saved("catalog.json", {"type": "Catalog", "links": [{"rel": "child", "href": "c/collection.json"}]})
    links = [{"rel": "item", "href": "./i.json"}, {"rel": "child", "href": "../catalog.json"}]
    saved("c/collection.json", {"type": "Collection", "links": links})
    saved("c/i.json", item(names[3], "../data/s3.tif"))
    (tmp_path / "stac/torn.json").write_text('{"type": ')
    listed = [tmp_path / "stac/*json", pystac.Item.from_dict(item(names[4], sources[4]))]
    job = {"sources": listed, "output": tmp_path / "edges/{id}.tif"}
    report = bayesedge.run(job)
    assert statuses(report) == ["done", "done", "done", "failed", "done", "failed", "done"], report
    assert statuses(bayesedge.run(job)).count("skipped") == 5
    outputs = ["_._.._escape.tif", "{id} é.tif", "_..tif", "linked.tif", "object.tif"]
    assert sorted(contents(tmp_path / "edges")) == sorted(outputs)
    for output, source in zip(outputs, sources, strict=True):
        assert_same_pixels(tmp_path / "edges" / output, source)
    saved("item.json", item(names[0], "data/s1.tif"))
    assert statuses(bayesedge.run(job)).count("done") == 1
