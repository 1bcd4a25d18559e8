"""The part of Google Cloud Storage's JSON API that Arrow uses, on the loopback interface.

As in the real service, there are no folders: only objects whose names have slashes in them.
"""

import json
import re
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Request)
        self.objects, self.uploads, self.upload_ids = {}, {}, count()
        self.refusals = 0
        """The next so many requests are told to try again."""

    def described(self, name):
        return {
            "bucket": "stores",
            "name": name,
            "size": str(len(self.objects[name])),
            "generation": "1",
            "updated": "2020-01-01T00:00:00Z",
        }

    def listed(self, prefix, delimiter):
        names, items, prefixes = (
            [n for n in sorted(self.objects) if n.startswith(prefix)],
            [],
            set(),
        )
        for name in names:
            first, deeper, _ = name[len(prefix) :].partition(delimiter or "\0")
            if deeper:
                prefixes.add(prefix + first + deeper)
            else:
                items.append(self.described(name))
        return {"items": items, "prefixes": sorted(prefixes)}


class Request(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def serve(self):
        address, bucket = urlsplit(self.path), self.server
        self.query = dict(parse_qsl(address.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        names = [*map(unquote, re.findall(r"/o/([^/]+)", address.path))]
        if "refuse" in self.query:
            left, bucket.refusals = bucket.refusals, int(self.query["refuse"])
            return self.reply(200, left)
        if bucket.refusals:
            bucket.refusals -= 1
            return self.reply(503, {"error": {"code": 503, "message": "Try again"}})
        if names and names[0] not in bucket.objects:
            return self.reply(404, {"error": {"code": 404, "message": "No such object"}})
        return getattr(self, self.command.lower())(address.path, *names)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def reply(self, status, content=b"", headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def get(self, path, name=None):
        bucket, query = self.server, self.query
        if name is None:
            listing = bucket.listed(query.get("prefix", ""), query.get("delimiter"))
            return self.reply(200, listing if path.endswith("/o") else {"name": "stores"})
        if query.get("alt") != "media":
            return self.reply(200, bucket.described(name))
        content, headers = bucket.objects[name], {"x-goog-generation": 1}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(200, content, headers)
        first, last = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
        return self.reply(206, content[first : last + 1], headers)

    def post(self, path, source=None, target=None):
        bucket = self.server
        if target:
            bucket.objects[target] = bucket.objects[source]
            return self.reply(200, {"done": True, "resource": bucket.described(target)})
        upload = next(bucket.upload_ids)
        bucket.uploads[upload] = (
            self.query.get("name") or json.loads(self.body)["name"],
            bytearray(),
        )
        return self.reply(200, b"", {"Location": f"http://{self.headers['Host']}/upload/{upload}"})

    def put(self, path):
        name, content = self.server.uploads[int(path.rpartition("/")[2])]
        content += self.body
        if self.headers["Content-Range"].endswith("/*"):
            return self.reply(308, b"", {"Range": f"bytes=0-{len(content) - 1}"} if content else {})
        self.server.objects[name] = bytes(content)
        return self.reply(200, self.server.described(name))

    def delete(self, path, name):
        del self.server.objects[name]
        self.reply(204)


@pytest.fixture(scope="session")
def gcs_port():
    """In a process of its own, since some of Arrow's requests hold the GIL."""
    with subprocess.Popen([sys.executable, "-P", __file__], stdout=subprocess.PIPE) as server:
        yield int(server.stdout.readline())
        server.kill()


@pytest.fixture(scope="session")
def gcs(gcs_port):
    """The URI of a bucket, with `{}` for a key. Anonymous, so no credentials are looked for."""
    query = f"endpoint_override=127.0.0.1:{gcs_port}&scheme=http&retry_limit_seconds=10"
    return f"gs://anonymous@stores/{{}}?{query}"


@pytest.fixture(params=["s3", "gcs"])
def object_store(request):
    return request.getfixturevalue(request.param)


def refuse(port, requests):
    """Have that many requests told to try again. Returns how many were still to be."""
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", f"/?refuse={requests}")
        return int(connection.getresponse().read())


if __name__ == "__main__":
    bucket = Bucket()
    print(bucket.server_port, flush=True)
    bucket.serve_forever()
