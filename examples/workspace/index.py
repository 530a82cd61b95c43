#!/usr/bin/env python3
"""A package index on loopback with one package, `plural`: index.py PORT."""

import io
import sys
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

WHEEL = "plural-1.0-py3-none-any.whl"
FILES = {
    "plural.py": "def plural(word):\n    return word + 's'\n",
    "plural-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: plural\nVersion: 1.0\n",
    "plural-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "plural-1.0.dist-info/RECORD": "",
}


def wheel() -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in FILES.items():
            archive.writestr(name, text)
    return content.getvalue()


class Index(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        page = f'<a href="/{WHEEL}">{WHEEL}</a>'.encode()
        self.wfile.write(wheel() if self.path.endswith(WHEEL) else page)


HTTPServer(("127.0.0.1", int(sys.argv[1])), Index).serve_forever()
