"""Serves a folder on loopback as S3 would, with a delay for each request and a limit on each
connection's rate. Each subfolder is a bucket. It checks no signature."""

import email.utils
import http.server
import os
import re
import sys
import threading
import time
from pathlib import Path
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.sax.saxutils import escape

PIECE_BYTES = 256 << 10


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder, delay=0.0, rate=0.0, handler=None):
        """`delay` is in seconds, and `rate` in bytes a second, with 0 for no limit."""
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.folder, self.delay, self.rate = Path(folder), delay, rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys_per_page = 1000
        self.sent = []  # the bytes of each body

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def handle_error(self, request, client_address):
        """Clients hang up on requests that they no longer need."""
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_args):
        pass

    def do_GET(self):
        time.sleep(self.server.delay)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        path = Path(os.path.normpath(f"{self.server.folder}/{unquote(url.path)}"))
        if not path.is_relative_to(self.server.folder):
            self.send_s3_error(403, "AccessDenied")
        elif "list-type" in query:
            self.send_listing(path, query)
        elif path.is_file():
            self.send_file(path)
        else:
            self.send_s3_error(404, "NoSuchKey")

    do_HEAD = do_GET

    def send_head(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_bytes(self, status, body, headers=None):
        self.send_head(status, len(body), headers or {})
        if self.command == "GET":
            self.wfile.write(body)

    def send_s3_error(self, status, code, headers=None):
        self.send_bytes(status, f"<Error><Code>{code}</Code></Error>".encode(), headers)

    def send_listing(self, bucket, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token", "")
        files = (path for path in (bucket / os.path.dirname(prefix)).rglob("*") if path.is_file())
        keys = sorted(str(path.relative_to(bucket)) for path in files)
        keys = [key for key in keys if key.startswith(prefix) and key > after]
        if "delimiter" in query:
            keys = [key for key in keys if "/" not in key[len(prefix) :]]
        page = keys[: self.server.keys_per_page]
        text = "<ListBucketResult><EncodingType>url</EncodingType>"
        text += f"<IsTruncated>{str(page != keys).lower()}</IsTruncated>"
        if page != keys:
            text += f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>"
        for key in page:
            size = (bucket / key).stat().st_size
            text += f"<Contents><Key>{quote_plus(key, '/')}</Key><Size>{size}</Size></Contents>"
        self.send_bytes(200, f"{text}</ListBucketResult>".encode())

    def send_file(self, path):
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            headers = {
                "ETag": f'"{status.st_ino}-{status.st_mtime_ns}"',
                "Last-Modified": email.utils.formatdate(status.st_mtime, usegmt=True),
            }
            start, end = 0, status.st_size
            wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            if wanted:
                start, end = int(wanted[1]), min(int(wanted[2] or end) + 1, end)
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{status.st_size}"
            if wanted and start >= end:
                self.send_s3_error(416, "InvalidRange")
                return
            self.send_head(206 if wanted else 200, end - start, headers)
            if self.command == "GET":
                self.send_range(file, start, end)

    def send_range(self, file, start, end):
        """Sends each piece when a connection at the server's rate would have finished with it."""
        self.server.sent.append(end - start)
        began = time.perf_counter()
        for offset in range(start, end, PIECE_BYTES):
            count = min(PIECE_BYTES, end - offset)
            if self.server.rate:
                due = began + (offset + count - start) / self.server.rate
                time.sleep(max(due - time.perf_counter(), 0))
            self.connection.sendfile(file, offset, count)
