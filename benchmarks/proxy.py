"""What the proxy adds to a call that need not wait. It runs as the real command."""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median

from benchmarks.timing import ROOT, timings

REQUEST = json.dumps({"model": "m", "messages": [{"content": "word " * 100}] * 100}).encode()
EVENTS = [b'data: {"choices": [{"delta": {"content": "word "}}]}\n\n'] * 20
ROUNDS = 500
MOST_ADDED_MS = 5


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for event in [*EVENTS, b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))


def caller(url: str, keeps_connection: bool) -> Callable[[], None]:
    connection = HTTPConnection(url.removeprefix("http://"))

    def call() -> None:
        connection.request("POST", "/chat/completions", REQUEST)
        if connection.getresponse().read() != b"".join(EVENTS):
            raise SystemExit("The answer was changed.")
        if not keeps_connection:
            connection.close()

    return call


def compare(direct: str, proxied: str, keeps_connection: bool) -> float:
    """Returns the median milliseconds added. On a busy machine, the fastest call says more."""
    times = timings({url: caller(url, keeps_connection) for url in (direct, proxied)}, ROUNDS)
    for title, pick in ("fastest", min), ("median", median):
        without, through = (pick(times[url]) * 1000 for url in (direct, proxied))
        print(
            f"{'kept' if keeps_connection else 'new':4} connection, {title:7}: "
            f"direct {without:.2f} ms, added {through - without:.2f} ms, "
            f"ratio {through / without:.1f}"
        )
    return (median(times[proxied]) - median(times[direct])) * 1000


def main() -> int:
    provider = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, daemon=True).start()
    direct = f"http://127.0.0.1:{provider.server_port}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(ROOT / "setup_team.py"), "proxy", "--to", direct]
        command += ["--rate", "5000/s", "--file", "queue"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                assert proxy.stdout
                proxied = proxy.stdout.readline().split()[-1]
                added = [compare(direct, proxied, keeps) for keeps in (True, False)]
            finally:
                proxy.terminate()
    return int(max(added) >= MOST_ADDED_MS)


if __name__ == "__main__":
    sys.exit(main())
