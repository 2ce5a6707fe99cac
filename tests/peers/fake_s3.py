"""An S3 server on loopback, in memory, that can misbehave as real ones do. botocore checks its signatures."""

import hashlib
import http.server
import re
import threading
import time
from collections.abc import Callable
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEY, SECRET = "spoolkey", "very/secret+key"


class FakeS3(http.server.ThreadingHTTPServer):
    """It has the one bucket `b`. A request without a signature may read a file, as from any web server."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.files: dict[str, bytes] = {}
        self.requests = 0
        self.ranges = self.tags = self.conditions = True
        self.page_size, self.empty_pages = 1000, 0  # the latter before each page with keys
        self.interfere: Callable[[Handler], tuple[int, str] | None] = lambda _: None  # may give a status and a code
        self.seconds_to_refuse = 0  # in which bytes keep moving, as in a slow upload
        self.tokens: dict[str, tuple[list[str], int, int]] = {}
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.account = {"AWS_ENDPOINT_URL": self.endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """spool hangs up once it has its range."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: FakeS3

    def answer(self, status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status: int, code: str) -> None:
        body, filler = f"<Error><Code>{code}</Code></Error>".encode(), [b" " * 100] * self.server.seconds_to_refuse
        self.answer(status, body, {"Content-Length": str(len(body) + sum(map(len, filler)))})
        for piece in filler:
            time.sleep(1)
            self.wfile.write(piece)

    def is_signed(self) -> bool:
        found = re.fullmatch(rf"AWS4-HMAC-SHA256 Credential={KEY}/\d+/(.*)/s3/aws4_request, ?SignedHeaders=(.*), ?"
                             r"Signature=(.*)", self.headers["Authorization"] or "")
        if not found:
            return False
        headers = {name: self.headers[name] for name in found[2].split(";")}
        request = AWSRequest(self.command, f"http://{self.headers['Host']}{self.path}", headers)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(KEY, SECRET), "s3", found[1])
        return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) == found[3]

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.key = unquote(urlsplit(self.path).path).removeprefix("/b/")
        self.server.requests += 1
        public = self.command == "GET" and self.key and "Authorization" not in self.headers
        if trouble := self.server.interfere(self):
            self.refuse(*trouble)
        elif not public and not self.is_signed():
            self.refuse(403, "SignatureDoesNotMatch")
        elif self.command == "PUT":
            self.server.files[self.key] = body
            self.answer(200)
        elif self.command == "DELETE":
            self.server.files.pop(self.key, None)
            self.answer(204)
        elif self.key:
            self.send_file()
        else:
            self.send_page({name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()})

    do_GET = do_PUT = do_DELETE = serve

    def send_file(self) -> None:
        content = self.server.files.get(self.key)
        if content is None:
            return self.refuse(404, "NoSuchKey")
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'} if self.server.tags else {}
        if self.server.conditions and self.headers["If-Match"] not in (None, headers.get("ETag")):
            return self.refuse(412, "PreconditionFailed")
        status = 200
        if self.server.ranges and self.headers["Range"]:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if first >= len(content):
                return self.refuse(416, "InvalidRange")
            headers["Content-Range"] = f"bytes {first}-{min(last, len(content) - 1)}/{len(content)}"
            status, content = 206, content[first:last + 1]
        return self.answer(status, content, headers)

    def send_page(self, query: dict[str, str]) -> None:
        prefix, server = query.get("prefix", ""), self.server
        if "continuation-token" in query:
            names, first, empty = server.tokens[query["continuation-token"]]
        else:
            below = (key[len(prefix):].partition("/") for key in list(server.files) if key.startswith(prefix))
            names, first, empty = sorted({prefix + name + slash for name, slash, _ in below}), 0, server.empty_pages
        last = first if empty else first + min(server.page_size, int(query["max-keys"]))
        xml = "".join(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
                      if name.endswith("/") and name != prefix else f"<Contents><Key>{escape(name)}</Key></Contents>"
                      for name in names[first:last])
        if empty or last < len(names):
            token = f"a+b/{id(names)} {last}-{empty}=="
            server.tokens[token] = (names, last, empty - 1 if empty else server.empty_pages)
            xml += f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>"
        self.answer(200, f"<ListBucketResult>{xml}</ListBucketResult>".encode())

    def log_message(self, *_: object) -> None:
        pass
