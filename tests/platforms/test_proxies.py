"""Which proxy is chosen, and sends, downloads and paced calls through real ones."""

import base64
import json
import os
import random
import re
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from rate_limit import RateLimiter
from teamwire.core.errors import ConfigError, DownloadFailed, OutcomeUnknown, ProxyFailed
from teamwire.core.secrets import masked, redact
from teamwire.core.settings import Settings
from teamwire.core.team import Team, own_secrets
from teamwire.listener.program import with_proxy
from teamwire.operator.hosts.hermes import homes
from teamwire.operator.teamfile import TeamFile
from teamwire.pacing.calls import Account
from teamwire.pacing.proxy import Proxy
from teamwire.pacing.queues import clear_command
from teamwire.platforms.http import Http
from teamwire.platforms.proxies import checked_proxy, for_programs, proxy_for, variables_of
from teamwire.switchboard.real_bot import RealBot
from tests.operator.test_people_topic import without_library
from tests.pacing.test_proxy import BODY, PATIENCE, ask, call, start_provider
from tests.support.proxies import PASSWORD, Network, by_name, needs_proxies

SCHEMES = ("socks5h", "http", "https")
TELEGRAM = "https://api.telegram.org/bot"
OAK = ".hermes/profiles/oak"


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("HERMES_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as network:
        network.proxies = {scheme: network.proxy(scheme) for scheme in SCHEMES}
        yield network


@pytest.fixture
def network(running, monkeypatch):
    for name, value in running.trust.items():
        monkeypatch.setenv(name, value)
    return running


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def chosen(folder, url=TELEGRAM, service="Telegram", **values):
    settings = Settings(folder / "agents.env", values)
    return proxy_for(url, lambda: variables_of(settings, "oak"), service)


# --- The rule ---


def test_the_team_outranks_the_host_which_outranks_the_usual_variables(tmp_path, monkeypatch):
    assert chosen(tmp_path) == ""
    monkeypatch.setenv("HTTP_PROXY", "http://for-plain-http:1")
    assert chosen(tmp_path) == ""
    monkeypatch.setenv("all_proxy", "socks://all:1")
    assert chosen(tmp_path) == "socks5h://all:1"
    monkeypatch.setenv("HTTPS_PROXY", "usual:1")
    assert chosen(tmp_path) == "http://usual:1"
    put(tmp_path / ".hermes/.env", "# TELEGRAM_PROXY=http://old:1\nHTTPS_PROXY=http://root:1")
    assert chosen(tmp_path) == "http://root:1"
    config = "gateway:\n  proxy_url: http://no:1\ntelegram:\n  a: b\n\n  proxy_url: 'http://yaml:1'"
    put(tmp_path / OAK / "config.yaml", config)
    assert chosen(tmp_path) == "http://yaml:1"
    put(tmp_path / OAK / ".env", 'export TELEGRAM_PROXY="socks5://own:1"\nDISCORD_PROXY=http://d:1')
    assert chosen(tmp_path) == "socks5h://own:1"
    assert chosen(tmp_path, "https://discord.com/api", "Discord") == "http://d:1"
    assert chosen(tmp_path, "https://api.openai.com/v1", "") == "http://root:1"
    assert chosen(tmp_path, TEAM_PROXY="https://team:1") == "https://team:1"
    monkeypatch.setenv("NO_PROXY", "example.com, .telegram.org")
    assert chosen(tmp_path, TEAM_PROXY="https://team:1") == ""


def test_a_file_that_merely_lies_above_a_home_is_not_heeded(tmp_path):
    put(tmp_path / ".env", "HTTPS_PROXY=http://stranger:1")
    assert chosen(tmp_path, OAK_HOME="agents/oak") == ""
    assert chosen(tmp_path, OAK_HOME="profiles/oak") == "http://stranger:1"


def test_other_hosts_have_their_own(tmp_path):
    put(tmp_path / ".hermes/.env", "HTTPS_PROXY=http://hermes:1")
    put(tmp_path / ".claude/settings.json", json.dumps({"env": {"HTTP_PROXY": "http://c:1"}}))
    assert chosen(tmp_path, OAK_HOST="claude") == "http://c:1"
    assert chosen(tmp_path, OAK_HOST="codex") == ""
    assert chosen(tmp_path, OAK_HOST="acp", OAK_COMMAND="https_proxy=http://a:1 x") == "http://a:1"


def test_hermes_takes_http_proxy_for_telegram_and_so_do_its_handoffs(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://plain:1")
    put(tmp_path / OAK / "config.yaml", "")
    assert chosen(tmp_path) == "http://plain:1"
    monkeypatch.setenv("HTTPS_PROXY", "http://usual:1")
    assert chosen(tmp_path) == "http://usual:1"


@pytest.mark.parametrize(
    ("text", "proxy"),
    [
        ("PASS=a1\nHTTPS_PROXY=http://me:${PASS}@h:1", "http://me:a1@h:1"),
        ('HTTPS_PROXY="http://me:a\'b@h:1"', "http://me:a'b@h:1"),
        ("\ufeffhttps_proxy = HTTP://h:1 # at work\r\n", "http://h:1"),
        ("HTTPS_PROXY= # none\nKEY=1 # or ALL_PROXY=http://h:1", ""),
        ("HTTPS_PROXY=http://h:1\nHTTPS_PROXY=\nnot a setting", ""),
        ("HTTPS_PROXY=http://h:1\nNO_PROXY=a.test, telegram.org", ""),
    ],
)
def test_a_hosts_env_file_is_read_as_the_host_reads_it(tmp_path, caplog, text, proxy):
    put(tmp_path / OAK / ".env", text)
    assert chosen(tmp_path) == proxy and not caplog.text


def test_every_no_proxy_holds(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "shell.test")
    put(tmp_path / ".hermes/.env", "NO_PROXY=root.test")
    put(tmp_path / OAK / ".env", "NO_PROXY=own.test")
    team = {"TEAM_PROXY": "http://team:1", "NO_PROXY": "team.test 10.0.0.0/8"}
    for host in "shell.test", "own.test", "team.test", "10.1.2.3":
        assert chosen(tmp_path, f"https://{host}/", **team) == ""
    assert chosen(tmp_path, "https://other.test/", **team) == "http://team:1"


@pytest.mark.parametrize("host", ["127.0.0.1:1", "127.1.2.3", "LOCALHOST", "[::1]:1", "0.0.0.0"])
def test_loopback_goes_through_none(tmp_path, host):
    assert chosen(tmp_path, f"http://{host}/", TEAM_PROXY="http://team:1") == ""
    assert chosen(tmp_path, "http://127.0.0.1.test/", TEAM_PROXY="http://team:1")


def test_a_program_is_kept_from_sending_loopback_there():
    team = Settings(Path(), {"TEAM_PROXY": "socks5://p:1", "NO_PROXY": "c.test"})
    told = for_programs(team, {"no_proxy": "a.test", "NO_PROXY": "b.test"})
    assert told["no_proxy"] == told["NO_PROXY"] == "b.test,a.test,c.test,127.0.0.1,localhost"
    assert told["ALL_PROXY"] == "socks5h://p:1" and "HTTPS_PROXY" not in told
    assert for_programs(team, {"https_proxy": "other:1"})["https_proxy"] == "socks5h://p:1"
    direct = {"NO_PROXY": "*", "no_proxy": "*"}
    assert for_programs(Settings(Path(), {}), {"NO_PROXY": "*"}) == direct


@pytest.mark.parametrize(("proxy", "is_told"), [("http://p:1", True), ("socks://p", False)])
def test_a_paced_program_gets_the_proxy_for_its_login(tmp_path, proxy, is_told):
    put(tmp_path / "agents.env", f"TEAM_AGENTS=oak\nTEAM_PROXY={proxy}")
    team = Team(tmp_path / "agents.env", "oak")
    paced, unpaced = with_proxy(team, {}, is_paced=True), with_proxy(team, {}, is_paced=False)
    assert (paced == unpaced) == is_told and "127.0.0.1" in paced["no_proxy"]
    assert unpaced.keys() & {"HTTPS_PROXY", "ALL_PROXY"}


def test_a_malformed_address_is_refused_and_not_shown(site):
    logins = "me:{}#@h:1", "me:{}@h:65536", "me:{}@", "corp\\me:{}@h:1", "me:${{{}}}@h:1"
    for address in "me:{}@h:1", "ftp://me:{}@h", *(f"http://{login}" for login in logins):
        site.add(f"TEAM_PROXY={address.format(PASSWORD)}")
        output = site.refuses("apply")
        assert "TEAM_PROXY is not a proxy's address" in output and PASSWORD not in output


def test_whatever_address_is_taken_has_a_password_that_is_masked(tmp_path):
    rounds, taken = random.Random(1), 0
    for _ in range(300):
        password = "".join(rounds.choices("abcXYZ019@:#/%!$ .-[", k=rounds.randint(1, 12)))
        written = rounds.choice([password, quote(password, safe="")])
        try:
            address = checked_proxy("TEAM_PROXY", f"http://me:{written}@proxy.test:8080")
        except ConfigError:
            assert written != quote(password, safe="")
            continue
        taken += 1
        assert (urlsplit(address).password, urlsplit(address).port) == (written, 8080)
        known = own_secrets(Settings(tmp_path / "agents.env", {"TEAM_PROXY": address}), "oak")
        for shown in masked(f"by {address} today", known), redact(f"by {address} today"):
            assert re.fullmatch("by http://(me:)?<token>@?proxy.test:8080 today", shown)
    assert taken > 150


# --- Through real proxies ---


def send(team, text="Build it", **variables):
    return team.run("oak", "send_to_agent.py", "pine", text, env=os.environ | variables)


@needs_proxies
def test_a_lone_send_goes_through_team_proxy(team, network):
    url = by_name(network.with_tls(team.chat.url), "chat.test")
    team.configure(TELEGRAM_API_URL=url, TEAM_PROXY=network.proxies["socks5h"])
    assert send(team, HTTPS_PROXY=f"http://127.0.0.1:{network.closed_port()}").returncode == 0
    assert "Build it" in team.chat.messages[-1]["text"]


@needs_proxies
def test_a_handoff_takes_the_proxy_of_the_hermes_profile(team, discord_team, network, tmp_path):
    proxy = network.proxies["socks5h"].replace("socks5h", "socks5")
    for one, name in (discord_team, "DISCORD"), (team, "TELEGRAM"):
        one.configure(**{f"{name}_API_URL": by_name(one.chat.url, "chat.test")})
        put(tmp_path / OAK / ".env", f"{name}_PROXY={proxy}")
        one.send("oak", "pine", "Build it")
        assert "Build it" in str(one.chat.messages)
    refused = send(team, f"The password is {PASSWORD}#@/")
    assert "a password from .env" in refused.stderr and PASSWORD not in str(team.chat.messages)


@needs_proxies
def test_only_a_socks_proxy_needs_pysocks(team, network, tmp_path):
    team.configure(TELEGRAM_API_URL=by_name(team.chat.url, "chat.test"))
    put(tmp_path / "lacking/socks.py", "raise ImportError")
    lacking = {"PYTHONPATH": str(tmp_path / "lacking")}
    assert send(team, "Test it", ALL_PROXY=network.proxies["http"], **lacking).returncode == 0
    done = send(team, "Ship it", ALL_PROXY=network.proxies["socks5h"], **lacking)
    assert done.returncode == 2 and "pip install PySocks" in done.stderr
    assert "TELEGRAM_API_URL" not in done.stderr and "Warning" not in done.stderr


@needs_proxies
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_download_passes_and_a_lost_answer_is_not_taken_for_no_post(network, tmp_path, scheme):
    server = start_provider(network)
    url = by_name(network.with_tls(server.url), "chat.test")
    http = Http(Settings(tmp_path, {}), "Telegram", lambda: {"TEAM_PROXY": network.proxies[scheme]})
    assert http.download(url, 100) == b"{}"
    server.script = lambda to: setattr(to, "close_connection", True)
    with pytest.raises(OutcomeUnknown):
        http.post(url, json={})


@pytest.mark.parametrize("password", ["пароль-7", "clé-7"])
@pytest.mark.parametrize("written", [str, quote])
def test_a_password_in_any_script_reaches_an_http_proxy_as_utf8(tmp_path, password, written):
    with ExitStack() as stack:
        proxy = start_provider(stack)
        address = proxy.url.replace("//", f"//me:{written(password)}@")
        http = Http(Settings(tmp_path, {}), "Telegram", {"TEAM_PROXY": address}.copy)
        http.post("http://chat.test", json={})
    login = proxy.seen[0].headers["Proxy-Authorization"].removeprefix("Basic ")
    assert base64.b64decode(login).decode() == f"me:{password}"


@needs_proxies
def test_an_https_proxy_is_verified_also_on_the_way_to_plain_http(running, tmp_path, monkeypatch):
    server = start_provider(running)
    url = by_name(server.url, "chat.test")
    http = Http(Settings(tmp_path, {}), "Telegram", {"TEAM_PROXY": running.proxies["https"]}.copy)
    with pytest.raises(ProxyFailed, match="certificate"):
        http.post(url, json={})
    with pytest.raises(DownloadFailed):
        http.download(url, 100)
    assert not server.seen
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", running.trust["REQUESTS_CA_BUNDLE"])
    assert http.post(url, json={}).status == 200


@needs_proxies
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_dead_proxy_a_wrong_password_and_a_dead_service_are_told_apart(network, tmp_path, scheme):
    proxy, closed = network.proxies[scheme], network.closed_port()
    hangs_up = network.hanging_up()
    for url, address, said in [
        ("https://chat.test", proxy, "works, but cannot reach Telegram"),
        ("https://chat.test", proxy.replace("me:", "me:x"), "refuses the user name or password"),
        ("http://chat.test", proxy.replace("me:", "me:x"), "refuses the user name or password"),
        ("https://chat.test", re.sub("me:.*@", "", proxy), "refuses the user name or password"),
        ("https://chat.test", f"{proxy.rpartition(':')[0]}:{closed}", "does not answer"),
        ("https://chat.test", f"{scheme}://127.0.0.1:{hangs_up}", "(opens no way|does not answer)"),
    ]:
        http = Http(Settings(tmp_path, {}), "Telegram", {"TEAM_PROXY": address}.copy)
        with pytest.raises(ProxyFailed, match=rf"^The proxy at 127.0.0.1:\d+ {said}"):
            http.ask("GET", f"{url}:{closed}")


@needs_proxies
def test_check_tries_the_way_to_the_chat_and_to_the_provider(site, network, monkeypatch):
    without_library(monkeypatch)
    proxy, closed = network.proxies["socks5h"], network.closed_port()
    site.add(f"TELEGRAM_API_URL={by_name(site.chat.url, 'chat.test')}", f"TEAM_PROXY={proxy}")
    site.put("oak", "config.yaml", f"model:\n  base_url: https://model.test:{closed}/v1\n")
    applied, checked = site.run("apply"), site.run("check", expect=1)
    assert "works, but cannot reach model.test" in checked and checked.count("The proxy") == 1
    site.add(f"TEAM_PROXY={proxy.rpartition(':')[0]}:{closed}")
    dead = site.run("check", expect=1)
    assert dead.count(f"The proxy at 127.0.0.1:{closed} does not answer") > len(site.bots)
    assert PASSWORD not in applied + checked + dead


def test_a_new_profile_gets_the_default_profiles_proxy(site, monkeypatch):
    without_library(monkeypatch)
    put(site.root / ".hermes/.env", "TELEGRAM_PROXY=socks5://root:1\nNO_PROXY=a.test\n")
    site.add("NO_PROXY=team.test")
    monkeypatch.setattr(homes, "needs_profile", lambda agent: not agent.home.exists())
    monkeypatch.setattr(homes, "run", lambda root, *words: site.home(words[2]).mkdir(parents=True))
    site.run("apply")
    assert site.env("elm").items() > {("TELEGRAM_PROXY", "socks5://root:1"), ("NO_PROXY", "a.test")}
    assert "team.test" not in str(site.env("elm"))


def test_hermes_gets_its_own_proxies_back_when_team_proxy_goes(site, monkeypatch):
    without_library(monkeypatch)
    theirs = {"TELEGRAM_PROXY": "http://a:1", "HTTPS_PROXY": f"me:{PASSWORD}@b:1", "NO_PROXY": "c"}
    site.put("oak", ".env", "".join(f"{name}={value}\n" for name, value in theirs.items()))
    site.add(f"TEAM_PROXY=socks5h://me:{PASSWORD}@team:1", "NO_PROXY=d")
    shown = site.run("apply", "--dry-run") + site.run("apply")
    ours = f"socks5://me:{PASSWORD}@team:1"
    assert [site.env("oak")[name] for name in theirs] == [ours, ours, "c,d,127.0.0.1,localhost"]
    assert site.env("oak", "scripts/agents.env")["NO_PROXY"] == "d"
    site.add("TEAM_PROXY=")
    oak = TeamFile.read(site.file).agent_named("oak")
    assert proxy_for(TELEGRAM, oak.chat_proxies, "Telegram") == "http://a:1"
    shown += site.run("apply", "--dry-run") + site.run("apply")
    assert site.env("oak").items() > theirs.items()
    assert "HTTPS_PROXY" in shown and PASSWORD not in shown


def test_the_export_that_init_needed_does_not_outlast_the_team_files_line(site, monkeypatch):
    """Whatever `up` starts, and each service's file of variables, would keep it."""
    monkeypatch.setenv("TEAM_PROXY", "http://old:1")
    TeamFile.read(site.file)
    assert proxy_for(TELEGRAM, dict) == "http://old:1"
    site.add("TEAM_PROXY=")
    TeamFile.read(site.file)
    assert proxy_for(TELEGRAM, dict) == "" and "TEAM_PROXY" not in os.environ


@needs_proxies
def test_init_takes_team_proxy_from_the_shell_and_keeps_it(bare_site, team, network, monkeypatch):
    bare_site.file.unlink()
    monkeypatch.setenv("TEAM_PROXY", network.proxies["socks5h"])
    put(bare_site.root / "tokens", "\n".join(bot.token for bot in team.bots.values()))
    flags = "--tokens", str(bare_site.root / "tokens"), f"--group={team.chat.group_id}"
    output = bare_site.run("init", *flags, "--api-url", by_name(team.chat.url, "chat.test"))
    assert "takes orders from the owner" in output and PASSWORD not in output
    assert f"\nTEAM_PROXY={network.proxies['socks5h']}\n" in bare_site.file.read_text()


@needs_proxies
def test_behind_one_bot_the_persons_own_proxy_serves_the_switchboard(
    bare_site, team, network, monkeypatch
):
    without_library(monkeypatch)
    monkeypatch.setattr("teamwire.operator.platforms.one_bot.RIVAL_SECONDS", 0)
    site, theirs = bare_site, network.proxy("socks5")
    site.file.write_text("TEAM_AGENTS=oak,pine\nTEAM_HUMANS=42\n")
    site.add(f"TEAM_BOT_TOKEN={team.bots['oak'].token}", f"TELEGRAM_GROUP_ID={team.chat.group_id}")
    site.add(f"TELEGRAM_API_URL={by_name(team.chat.url, 'chat.test')}")
    site.put("pine", ".env", f"TELEGRAM_PROXY='{theirs}'\n")
    assert PASSWORD not in site.run("apply") + site.run("apply")
    assert site.env("oak")["TELEGRAM_PROXY"] == site.env("pine")["TELEGRAM_PROXY"] != theirs
    assert RealBot(site.file).call("getMe", {})["id"] == team.bots["oak"].id


@needs_proxies
@pytest.mark.parametrize("has_tls", [True, False])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_paced_call_is_streamed_and_can_be_cut(network, tmp_path, scheme, has_tls):
    provider = start_provider(network)
    url = by_name(network.with_tls(provider.url) if has_tls else provider.url, "model.test")
    queue, ended = RateLimiter(tmp_path / "queue", 0.001), threading.Event()
    variables = {"HTTPS_PROXY": network.proxies[scheme]}
    with Proxy(f"{url}/v1", Account(lambda: queue, clear_command, None, variables.copy)) as proxy:
        assert call(proxy).body == b"{}"
        [seen] = provider.seen
        assert (seen.path, seen.body) == ("/v1/chat/completions", BODY)
        assert seen.headers["Host"] == urlsplit(url).netloc
        assert "Proxy-Authorization" not in seen.headers

        def think(to):
            to.begin_stream()
            to.chunk(b"data: one\n\n")
            to.rfile.read(1)
            ended.set()

        provider.script = think
        connection = ask(proxy)
        with connection.getresponse() as answer:
            assert answer.read1() == b"data: one\n\n" and not ended.is_set()
        connection.close()
        assert ended.wait(PATIENCE)


@needs_proxies
def test_the_pacing_proxy_follows_https_proxy_and_names_it_when_it_fails(
    network, tmp_path, monkeypatch, caplog
):
    url = by_name(network.with_tls(start_provider(network).url), "model.test")
    monkeypatch.setenv("HTTPS_PROXY", network.proxies["http"])
    with Proxy(url, None) as proxy:
        assert call(proxy).body == b"{}"
    monkeypatch.setenv("HTTPS_PROXY", network.proxies["http"].replace("me:", "me:x"))
    with Proxy(url, None) as proxy:
        answer = call(proxy)
    assert answer.status == 502 and b"refuses the user name or password" in answer.body
    assert PASSWORD not in caplog.text + answer.body.decode()
