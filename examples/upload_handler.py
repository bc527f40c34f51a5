"""A registry's upload and download handler, as a WSGI application.

    PUT /NAME   vets the upload at once. Unless it is rejected, it waits in `uploads/`.
    GET /NAME   serves an upload under that name, once it is approved.

The signing key stays out of the web process. A job that holds it runs
`envaudit gate uploads/*/* --store store --key KEY`. Authentication and quotas are left to you.

    python examples/upload_handler.py FOLDER KEY.pub
"""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from http import HTTPStatus
from pathlib import Path
from typing import Any
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import envaudit

LARGEST_UPLOAD = 100 * 1024 * 1024
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,199}")

Answer = tuple[HTTPStatus, dict[str, Any] | bytes]


class UploadHandler:
    def __init__(
        self, folder: Path, public_key: Path, examine: Callable[..., envaudit.Report] = envaudit.vet
    ) -> None:
        self.uploads, self.store = folder / "uploads", folder / "store"
        self.folder, self.public_key, self.examine = folder, public_key, examine
        self.uploads.mkdir(parents=True, exist_ok=True)

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        try:
            status, body = self.answer(request)
        except envaudit.EnvauditError as error:
            # No verdict. The cause may name the server's paths, so it goes to the log.
            print(ascii(str(error)), file=request["wsgi.errors"])
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, {"error": "It could not be examined."}
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        start(f"{status.value} {status.phrase}", [("Content-Type", kind)])
        return [body if isinstance(body, bytes) else json.dumps(body).encode()]

    def answer(self, request: WSGIEnvironment) -> Answer:
        name = request["PATH_INFO"].removeprefix("/")
        if not FILE_NAME.fullmatch(name):
            return HTTPStatus.BAD_REQUEST, {"error": "That is not a plain file name."}
        if request["REQUEST_METHOD"] == "GET":
            return self.download(name)
        if request["REQUEST_METHOD"] != "PUT":
            return HTTPStatus.METHOD_NOT_ALLOWED, {"error": "Use GET or PUT."}
        length = request.get("CONTENT_LENGTH", "")
        if not re.fullmatch("[0-9]{1,12}", length) or not 0 < int(length) <= LARGEST_UPLOAD:
            return HTTPStatus.BAD_REQUEST, {"error": f"Send 1 to {LARGEST_UPLOAD} bytes."}
        return self.upload(name, request["wsgi.input"].read(int(length)))

    def upload(self, name: str, content: bytes) -> Answer:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            file = Path(scratch, name)
            file.write_bytes(content)
            report = self.examine(file, timeout=1800)
            body = {
                "verdict": report.verdict,
                "sha256": report.subject.sha256,
                "findings": [f.message for f in report.findings if f.action != "note"],
                "gaps": [gap.reason for gap in report.gaps],
            }
            if report.verdict == "reject":
                return HTTPStatus.UNPROCESSABLE_ENTITY, body
            # Kept by digest, so that a later upload cannot replace bytes that were verified.
            place = self.uploads / report.subject.sha256
            place.mkdir(exist_ok=True)
            file.replace(place / name)
        return HTTPStatus.ACCEPTED, body

    def download(self, name: str) -> Answer:
        # Verified at each download, so that a revocation takes effect at once.
        causes = []
        for file in sorted(self.uploads.glob(f"*/{name}"), key=lambda file: file.stat().st_mtime):
            verification = envaudit.verify(file, store=self.store, keys=self.public_key)
            if verification.approved:
                return HTTPStatus.OK, file.read_bytes()
            causes.append(verification.cause)
        return HTTPStatus.FORBIDDEN if causes else HTTPStatus.NOT_FOUND, {"causes": causes}


if __name__ == "__main__":
    with make_server(
        "127.0.0.1", 8000, UploadHandler(Path(sys.argv[1]), Path(sys.argv[2]))
    ) as server:
        server.serve_forever()
