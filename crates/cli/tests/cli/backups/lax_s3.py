"""An S3 server on loopback that ignores conditions, lists two keys a page, and fails every 7th request.

It prints its port, and keeps in the file `fetched` how many bytes it has served. The file
`mood` makes it answer listings or deletions with nonsense.
"""

import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from threading import Lock
from urllib.parse import parse_qs, urlsplit

objects, requests, lock, fetched = {}, count(1), Lock(), open("fetched", "w", buffering=1)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        fixed = {"Content_Length": len(body), "ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        for name, value in (fixed | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key, query = url.path.removeprefix("/bucket/"), parse_qs(url.query)
        if next(requests) % 7 == 0:
            return self.reply(503)
        mood = Path("mood").read_text() if Path("mood").exists() else ""
        if mood == "endless" and "list-type" in query:
            return self.reply(200, b" " * (4 << 20), Content_Length=1 << 60)
        if mood == "stranger" and self.command == "POST":
            error = "<Error><Key>x</Key><Code>InternalError</Code><Message>no</Message></Error>"
            return self.reply(200, f"<DeleteResult>{error}</DeleteResult>".encode())
        if self.command == "PUT":
            objects[key] = body
            return self.reply(200)
        if self.command == "POST":
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            gone = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys if objects.pop(key, 1))
            return self.reply(200, f"<DeleteResult>{gone}</DeleteResult>".encode())
        if "list-type" in query:
            prefix, after = (query.get(name, [""])[0] for name in ("prefix", "continuation-token"))
            keys = sorted(key for key in list(objects) if key.startswith(prefix) and key > after)
            item = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            page = "".join(item.format(key, len(objects[key])) for key in keys[:2])
            page += f"<NextContinuationToken>{keys[1]}</NextContinuationToken>" if keys[2:] else ""
            return self.reply(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())
        if key not in objects:
            return self.reply(404)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = objects[key][first : last + 1]
        with lock:
            print(len(part), file=fetched)
        self.reply(206, part, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(objects[key])}")

    do_GET = do_PUT = do_POST = serve


ThreadingHTTPServer.request_queue_size = 64
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
