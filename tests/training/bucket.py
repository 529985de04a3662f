"""Enough of Cloud Storage's JSON API for gcsfs and TensorStore, on loopback and in memory."""

import base64
import hashlib
import itertools
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


def serve():
    """Starts a bucket, and points this process at it. Call it before any cloud library is imported."""
    server = Bucket()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= {
        "STORAGE_EMULATOR_HOST": server.url,
        "TENSORSTORE_GCS_HTTP_URL": server.url,
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        "FSSPEC_GCS_TOKEN": "anon",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        "NO_GCE_CHECK": "true",
    }
    return server


class Bucket(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.uploads, self.written = {}, {}, []  # an object is its generation and its bytes
        self.numbers, self.lock = itertools.count(1), threading.Lock()

    def answer(self, method, url, headers, body):
        """A status, a body and any headers."""
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if path.startswith("/batch/"):
            names = [unquote(name.decode()) for name in re.findall(rb"DELETE \S+/o/(\S+)", body)]
            codes = [204 if self.objects.pop(name, None) else 404 for name in names]
            parts = [f"--end\nContent-ID: <r+{n}>\n\nHTTP/1.1 {x} \n\n" for n, x in enumerate(codes, 1)]
            return 200, f"{''.join(parts)}--end--".encode(), {"Content-Type": "multipart/mixed; boundary=end"}
        if path.startswith("/resume/"):
            name, content = self.uploads[path]
            content += body
            if headers["Content-Range"].endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
            return self.put(name, bytes(content))
        listing, name = re.search(r"/b/[^/]+(/o)?/?(.*)", path).groups()
        name = unquote(name) or query.get("name", "")
        if query.get("uploadType") == "multipart":
            _, head, data, _ = body.split(f"--{headers.get_boundary()}".encode())
            name, body = json.loads(head.split(b"\n\n")[1])["name"], data.split(b"\n\n", 1)[1][:-1]
        generation, content = self.objects.get(name, (0, b""))
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return 412, {}
        if query.get("uploadType") == "resumable":
            self.uploads[place := f"/resume/{next(self.numbers)}"] = json.loads(body)["name"], bytearray()
            return 200, {}, {"Location": self.url + place}
        if method == "POST":
            return self.put(name, body)
        if not name:
            return 200, self.list(query) if listing else {"name": "bucket"}
        if not generation:
            return 404, {"error": {"code": 404, "message": "No such object"}}
        if method == "DELETE":
            del self.objects[name]
            return 204, b""
        if query.get("alt") != "media":
            return 200, self.describe(name)
        found = {"x-goog-generation": generation}
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))) or not content:
            return 200, content, found
        start, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
        return (
            206,
            content[start : last + 1],
            found | {"Content-Range": f"bytes {start}-{last}/{len(content)}"},
        )

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # clients drop requests that they no longer need
            super().handle_error(request, address)

    def put(self, name, content):
        self.objects[name] = next(self.numbers), content
        self.written.append(name)
        return 200, self.describe(name)

    def describe(self, name):
        generation, content = self.objects[name]
        digest = base64.b64encode(hashlib.md5(content).digest()).decode()
        found = {"name": name, "size": str(len(content)), "generation": str(generation), "md5Hash": digest}
        return found | {"kind": "storage#object", "bucket": "bucket", "updated": "2024-01-01T00:00:00.000Z"}

    def list(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            head, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{head}/")
            else:
                items.append(self.describe(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, reply, *more = self.server.answer(self.command, self.path, self.headers, body)
        headers = {"Content-Type": "application/json" if isinstance(reply, dict) else "text/plain"}
        reply = json.dumps(reply).encode() if isinstance(reply, dict) else reply
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)} | dict(*more)).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass
