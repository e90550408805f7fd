"""The proxy, between real sockets: a caller on one side and a scripted provider on the other."""

import json
import logging
import random
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection, IncompleteRead
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from rate_limit import RateLimiter
from teamwire.pacing import hints
from teamwire.pacing.calls import Account
from teamwire.pacing.proxy import Proxy
from teamwire.pacing.queues import clear_command
from tests.support.standins import refusals
from tests.support.teams import ROOT

PATIENCE = 30
KEY = "sk-made-up-0123456789abcdef"
BODY = json.dumps({"model": "m", "messages": "private words"}).encode()


class Answering(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = {"path": self.path, "headers": self.headers, "body": body}
        self.server.seen.append(SimpleNamespace(**seen, at=time.time(), by=self.client_address))
        self.server.script(self)

    do_GET = do_HEAD = do_POST = answer

    def reply(self, status=200, body=b"{}", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin_stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def start_provider(stack, tls=None):
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Answering))
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.seen = []
    server.script = Answering.reply
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    stack.callback(server.shutdown)
    return server


@pytest.fixture
def provider(stack):
    return start_provider(stack)


@pytest.fixture
def queue(tmp_path):
    return RateLimiter(tmp_path / "queue", 0.001)


def start_proxy(stack, url, queue):
    return stack.enter_context(Proxy(url, Account(lambda: queue, clear_command, None)))


@pytest.fixture
def proxy(stack, provider, queue):
    return start_proxy(stack, f"{provider.url}/v1/", queue)


def connect(url):
    return HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)


def ask(proxy, path="/chat/completions", body=BODY, method="POST", headers=None):
    connection = connect(proxy.url)
    connection.request(method, path, body, {"Authorization": f"Bearer {KEY}", **(headers or {})})
    return connection


def call(proxy, *args, **options):
    answer = ask(proxy, *args, **options).getresponse()
    answer.body = answer.read()
    return answer


def status_of_raw(proxy, request):
    with socket.create_connection(proxy.server_address, PATIENCE) as connection:
        connection.sendall(request)
        return int(connection.makefile("rb").readline().split()[1])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_call_and_its_answer_pass_unchanged(proxy, provider):
    noise = random.Random(1).randbytes(300_000)
    provider.script = lambda to: to.reply(201, noise, X_Request_Id="r1")
    hop = {"Connection": "X-Hop", "X-Hop": "1"}
    answer = call(proxy, "/messages?beta=true&a=%2F", noise[::-1], headers=hop)
    assert (answer.status, answer.body, answer.headers["X-Request-Id"]) == (201, noise, "r1")
    [seen] = provider.seen
    assert (seen.path, seen.body) == ("/v1/messages?beta=true&a=%2F", noise[::-1])
    assert seen.headers["Authorization"] == f"Bearer {KEY}"
    assert "X-Hop" not in seen.headers
    assert proxy.server_address[0] == "127.0.0.1"


def test_one_connection_serves_many_calls_and_outlives_the_providers(proxy, provider):
    connection = connect(proxy.url)
    for method, body in ("POST", iter([b"in ", b"chunks"])), ("HEAD", None), ("GET", None):
        connection.request(method, "/x", body)
        assert connection.getresponse().read() == (b"" if method == "HEAD" else b"{}")
    assert provider.seen[0].body == b"in chunks"
    assert len({seen.by for seen in provider.seen}) == 1
    closed = threading.Event()
    provider.script = lambda to: (to.reply(), to.connection.shutdown(socket.SHUT_WR), closed.set())
    for _ in range(2):
        connection.request("POST", "/x", BODY)
        assert connection.getresponse().read() == b"{}"
        assert closed.wait(PATIENCE)


@pytest.mark.parametrize("is_chunked", [True, False])
def test_each_event_arrives_before_the_next_is_sent(proxy, provider, is_chunked):
    events = [b"data: one\n\n", b"data: \xe2\x82", b"\xac\n\n", b"data: [DONE]\n\n"]
    arrived = threading.Semaphore(0)

    def stream(to):
        if is_chunked:
            to.begin_stream()
        else:
            to.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        for event in [*events, b""]:
            assert arrived.acquire(timeout=PATIENCE)
            (to.chunk if is_chunked else to.wfile.write)(event)
        to.close_connection = True

    provider.script = stream
    answer = ask(proxy).getresponse()
    for event in [*events, b""]:
        arrived.release()
        assert answer.read1() == event


@pytest.mark.parametrize(
    "rest", [b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", b"Content-Length: 9\r\n\r\nab"]
)
def test_an_answer_that_breaks_off_does_not_look_whole(proxy, provider, rest):
    def break_off(to):
        to.wfile.write(b"HTTP/1.1 200 OK\r\n" + rest)
        to.close_connection = True

    provider.script = break_off
    with pytest.raises(IncompleteRead):
        call(proxy)


def test_calls_through_two_proxies_share_the_pace(stack, provider, tmp_path):
    proxies = [start_proxy(stack, provider.url, RateLimiter(tmp_path / "q", 0.2)) for _ in "ab"]
    began = time.time()
    with ThreadPoolExecutor(6) as pool:
        assert [answer.status for answer in pool.map(call, proxies * 3)] == [200] * 6
    for place, moment in enumerate(sorted(seen.at for seen in provider.seen)):
        assert moment - began >= place * 0.2 - 0.01


def test_what_calls_no_model_does_not_wait(proxy, queue):
    queue.cooldown(3600)
    assert call(proxy, "/models", None, "GET").status == 200
    assert call(proxy, "/messages/count_tokens?beta=true").status == 200
    assert call(proxy, "/api/chat").status == 429


def test_a_429_goes_back_and_holds_that_model_for_everyone(stack, proxy, provider, queue):
    provider.script = lambda to: to.reply(429, b"slow down", Retry_After=300)
    answer = call(proxy)
    assert (answer.status, answer.body, answer.headers["Retry-After"]) == (429, b"slow down", "300")
    [hold] = queue.status().holds
    assert (hold.cause, hold.seconds) == ("127.0.0.1 m", pytest.approx(300, abs=PATIENCE))
    provider.script = Answering.reply
    other = start_proxy(stack, provider.url, RateLimiter(queue.name, 0.001))
    held = ask(other)
    until(lambda: queue.status().waiting == 1)
    assert call(other, "/models/another:generateContent", b"{}").status == 200
    assert len(provider.seen) == 2
    held.close()


@pytest.mark.parametrize(
    ("refusal", "holds", "notice"),
    [
        (refusals.OVER_QUOTA, 1, ""),
        (refusals.LONG_CONTEXT, 0, ""),
        (refusals.ZAI_NO_BALANCE, 1, "no calls to m for now"),
        (refusals.from_xai(403), 1, "no calls to it for now"),
    ],
)
def test_a_refusal_is_read_as_its_host_means_it(
    stack, provider, queue, monkeypatch, refusal, holds, notice
):
    [alibabas] = [rule for rule in hints.RULES if "host" in rule.signs]
    monkeypatch.setitem(alibabas.signs, "host", "^127.0.0.1$")
    told, body = [], json.dumps(refusal.body).encode()
    proxy = stack.enter_context(Proxy(provider.url, Account(lambda: queue, str, told.append)))
    provider.script = lambda to: to.reply(refusal.status, body)
    monkeypatch.setattr("teamwire.pacing.calls.BACKOFF", [300])  # which outlasts the test
    assert call(proxy).body == body
    assert len(queue.status().holds) == holds
    assert [notice in words for words in told] == [True] * bool(notice)


def test_a_spent_quota_is_answered_by_the_proxy(proxy, provider):
    provider.script = lambda to: to.reply(429, b'{"error": {"code": "insufficient_quota"}}')
    call(proxy)
    answer = call(proxy, body=b'{"model": "another"}')
    assert (answer.status, len(provider.seen)) == (429, 1)
    assert int(answer.headers["Retry-After"]) > 1700
    assert "on hold" in json.loads(answer.body)["error"]["message"]


@pytest.mark.parametrize(
    "paying_with",
    [
        lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
        lambda key: {"headers": {"X-Api-Key": key, "Idempotency-Key": str(time.time())}},
        lambda key: {"headers": {"x-goog-api-key": key}},
        lambda key: {"path": f"/models/m:generateContent?alt=sse&key={key}"},
    ],
)
def test_a_spent_key_holds_only_itself_and_is_not_stored(
    proxy, provider, queue, tmp_path, paying_with
):
    spent = "sk-made-up-by-another-user"
    provider.script = lambda to: to.reply(429, b'{"error": {"code": "insufficient_quota"}}')
    call(proxy, **paying_with(spent))
    provider.script = Answering.reply
    assert call(proxy, **paying_with(KEY)).status == 200
    queue.wait(max_wait=PATIENCE, scope="127.0.0.1 m")  # as an agent in Hermes does
    assert call(proxy, **paying_with(spent)).status == 429 and len(provider.seen) == 2
    assert not any(b"made-up" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_hold_that_names_no_key_covers_every_key(proxy, provider, queue):
    queue.cooldown(3600, "127.0.0.1")
    assert call(proxy).status == 429 and not provider.seen


@pytest.mark.parametrize(
    ("event", "holds"),
    [
        ({"type": "error", "error": {"type": "overloaded_error"}}, 1),
        ({"response": {"error": {"code": "rate_limit_exceeded"}}}, 1),
        ({"error": {"code": 429, "message": "Try again in 40s"}}, 1),
        ({"response": {"error": None, "output": {"type": "rate_limit_error"}}}, 0),
        ({"delta": 'data: {"error": {"code": 429}}'}, 0),
        (["error"], 0),
    ],
)
def test_a_refusal_inside_a_stream_is_shared(proxy, provider, queue, event, holds):
    data = f"data: {json.dumps(event)}\r\n\r\n".encode()
    provider.script = lambda to: (to.begin_stream(), *map(to.chunk, [data[:20], data[20:], b""]))
    assert call(proxy).body == data
    assert len(queue.status().holds) == holds


def test_nothing_sends_a_call_elsewhere(stack, proxy, provider, monkeypatch):
    elsewhere = start_provider(stack)
    address = elsewhere.url.removeprefix("http://")
    monkeypatch.setenv("http_proxy", elsewhere.url)
    provider.script = lambda to: to.reply(307, Location=elsewhere.url)
    assert call(proxy).headers["Location"] == elsewhere.url
    assert call(proxy, headers={"Host": address, "X-Forwarded-Host": address}).status == 307
    assert call(proxy, f"//{address}/x").status == 307
    for target in f"{elsewhere.url}/x", f"@{address}/x", "/../x", "/a/%2e%2E/%2e./x", "/é", "*":
        assert status_of_raw(proxy, f"GET {target} HTTP/1.1\r\n\r\n".encode()) == 400
    assert status_of_raw(proxy, f"CONNECT {address} HTTP/1.1\r\n\r\n".encode()) == 501
    assert elsewhere.seen == []
    assert [seen.path[:4] for seen in provider.seen] == ["/v1/"] * 3
    assert {f"http://{seen.headers['Host']}" for seen in provider.seen} == {provider.url}


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"Content-Length: -1\r\n\r\n", 400),
        (b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (b"Content-Length: 100000001\r\n\r\n", 413),
        (b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n", 413),
        (b"Upgrade: websocket\r\n\r\n", 426),
    ],
)
def test_a_bad_request_is_refused_at_once(proxy, provider, rest, status):
    assert status_of_raw(proxy, b"POST /x HTTP/1.1\r\n" + rest) == status
    assert provider.seen == []


def test_a_caller_that_hangs_up_gives_up_its_place(proxy, provider, queue):
    queue.cooldown(300)
    connection = ask(proxy)
    until(lambda: queue.status().waiting == 1)
    connection.close()
    until(lambda: queue.status().waiting == 0)
    assert provider.seen == []


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_caller_that_hangs_up_ends_a_silent_call(proxy, provider, has_begun):
    ended = threading.Event()

    def think(to):
        if has_begun:
            to.begin_stream()
        to.rfile.read(1)
        ended.set()

    provider.script = think
    connection = ask(proxy)
    until(lambda: provider.seen)
    if has_begun:
        connection.getresponse().close()
    assert not ended.is_set()
    connection.close()
    assert ended.wait(PATIENCE)


def test_no_key_or_body_is_logged_or_stored(proxy, provider, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    provider.script = lambda to: to.connection.sendall(KEY.encode() + b"\r\n")
    assert call(proxy, f"/x?key={KEY}").status == 502
    assert status_of_raw(proxy, f"BREW /?key={KEY} HTTP/1.1\r\n\r\n".encode()) == 501
    provider.script = lambda to: to.reply(402, KEY.encode() + BODY)
    assert call(proxy, f"/x?key={KEY}").status == 402
    stored = [path.read_text() for path in tmp_path.glob("queue*")]
    written = "".join([caplog.text, *capfd.readouterr(), *stored])
    assert "No answer from 127.0.0.1" in written and "credit is spent" in written
    assert KEY not in written and "private words" not in written


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_an_https_provider_must_be_trusted(stack, queue, tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    provider = start_provider(stack, tls)
    refused = call(start_proxy(stack, provider.url, queue))
    assert (refused.status, provider.seen) == (502, [])
    assert b"certificate verify failed" in refused.body
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    proxy = start_proxy(stack, provider.url, queue)
    assert call(proxy).body == b"{}"
    ended = threading.Event()
    provider.script = lambda to: (to.rfile.read(1), ended.set())
    connection = ask(proxy)
    until(lambda: len(provider.seen) == 2)
    connection.close()
    assert ended.wait(PATIENCE)


def start_command(folder, *flags):
    command = [sys.executable, ROOT / "setup_team.py", "proxy", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, **pipes)


@pytest.mark.parametrize(
    ("team", "flags", "file", "interval"),
    [
        ("", ["--rate", "4/s", "--file", "mine"], "mine", 0.25),
        ("", [], ".hermes/api_rate_limit", 2),
        ("TEAM_RATE=2/s\nTEAM_RATE_FILE=~/teams", [], "teams", 0.5),
        ("TEAM_RATE=off\nTEAM_RATE_FILE=~/teams", ["--rate", "4/s", "--file", "m"], "m", 0.25),
    ],
)
def test_the_command_serves_until_it_is_stopped(provider, tmp_path, team, flags, file, interval):
    if team:
        (tmp_path / "agents.env").write_text(team)
    process = start_command(tmp_path, "--to", provider.url, *flags)
    try:
        proxy = SimpleNamespace(url=process.stdout.readline().split()[-1])
        assert call(proxy).status == 200
    finally:
        process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=PATIENCE)[1], process.returncode) == ("", 0)
    assert RateLimiter(tmp_path / file).status().interval == interval
    assert float((tmp_path / file).read_text()) > 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--to 127.0.0.1:{port}", "not a base URL"),
        ("--to http://me:{key}@127.0.0.1:{port}", "not a base URL"),
        ("--to {url}/v1?key={key}", "not a base URL"),
        ("--to http://127.0.0.1:99999", "not a base URL"),
        ("--to {url} --port {port}", "to itself"),
        ("--to https://127.0.0.1 --port {port}", "Choose another port"),
        ("--to {url} --port 70000", "Choose another port"),
        ("--to {url} --rate fast", "is not a rate"),
        ("--to {url} --file .", "is no queue"),
    ],
)
def test_the_command_explains_bad_input(provider, tmp_path, flags, words):
    flags = flags.format(url=provider.url, port=provider.server_port, key=KEY).split()
    process = start_command(tmp_path, *flags)
    said = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 2 and words in said
    assert KEY not in said and "Traceback" not in said
