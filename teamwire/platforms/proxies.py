"""Which network proxy leads to the chat or a provider, and what to say when it fails."""

import io
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes, urlsplit

from teamwire.core.errors import ConfigError, ProxyFailed, TeamError
from teamwire.core.settings import Settings, split_list
from teamwire.core.team import host_files

LOOPBACK_HOST = r"(.*\.)?localhost\.?|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1"
LOOPBACK_NAMES = ("127.0.0.1", "localhost")
PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")
PROXY_ADDRESS = (
    r"(?!.*\$\{)(https?|socks5h|socks4a?)://([^\s/\\?#\[\]]*@)?([\w.-]+|\[[\da-fA-F:]+\])"
    r"(:0*([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?/?"
)
NOT_ASCII = r"%[89a-fA-F][\da-fA-F]|[^\0-\x7f]"
PROXY_NAME = r"(?i:https?|all|no|telegram|discord)_(?i:proxy)"
PROXY_SETTING = rf"\b({PROXY_NAME})\"? *[=:] *[\"']?((?:, |[^\s\"'])+)"
IN_HERMES_CONFIG = r"(?m)^( *)telegram:.*\n(?:\1 .*\n|\n)*?\1 +proxy_url: *[\"']?(\w[^\s\"']+)"
PASSWORD_REFUSED = "refuses the user name or password. Correct them in its address"
PROXY_FAULTS = {  # by a sign in the error. The first that matches counts
    "SOCKS5AuthError|Tunnel connection failed: 40[17]": PASSWORD_REFUSED,
    "SOCKS[45]Error|Tunnel connection failed": "works, but cannot reach {}. Try again later",
    "SSLCertVerificationError": "leads to a certificate that is not trusted. If it is the proxy's "
    "own, name it in REQUESTS_CA_BUNDLE and SSL_CERT_FILE",
    "GeneralProxyError|'_tunnel'": "opens no way to {}. Check its scheme, and its own network",
    "'_new_conn'|'_connect_tls_proxy'": "does not answer. Start it, or correct its address",
}

Files = Callable[[Settings, str], Iterable[tuple[Path, str]]]


def proxy_for(url: str, variables: Callable[[], Mapping[str, str]], service: str = "") -> str:
    """Empty if there is none. `variables` gives those of the team and the host, in upper case."""
    from requests.utils import getproxies, should_bypass_proxies  # type: ignore[attr-defined]

    if is_loopback(url):
        return ""
    usual = {f"{scheme.upper()}_PROXY": proxy for scheme, proxy in getproxies().items()}
    own = dict(variables())
    found = usual | own
    names = [f"{kind.upper()}_PROXY" for kind in ("team", service, urlsplit(url).scheme, "all")]
    names += [name for name in ("HTTPS_PROXY", "HTTP_PROXY") if name in own]  # as Hermes does
    name = next(filter(found.get, names), "")
    direct = ",".join(split_list(f"{own.get('NO_PROXY', '')} {own.get('OUR_NO_PROXY', '')}"))
    if not name or any(should_bypass_proxies(url, hosts) for hosts in {None, direct or None}):
        return ""
    proxy = checked_proxy(name, found[name])
    if proxy.startswith("socks"):
        _load_socks(name)
        return proxy
    # A password goes as UTF-8, as other programs send it, though requests writes only Latin-1.
    return re.sub(NOT_ASCII, lambda part: quote(unquote_to_bytes(part[0]).decode("latin-1")), proxy)


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(LOOPBACK_HOST, urlsplit(url).hostname or ""))


def checked_proxy(name: str, address: str) -> str:
    """Names are left to a SOCKS proxy, since a network that needs one may resolve them wrongly."""
    if "://" not in address and name != "TEAM_PROXY":
        address = f"http://{address}"
    scheme, colon, rest = address.partition(":")
    address = re.sub("^socks5?$", "socks5h", scheme.lower()) + colon + rest
    if not re.fullmatch(PROXY_ADDRESS, address, re.ASCII):
        raise ConfigError(
            f"{name} is not a proxy's address. Write http://, https:// or socks5h://, then any "
            "USER:PASSWORD@, then HOST:PORT. Percent-encode signs in a password, as %23 for #."
        )
    return address


def _load_socks(name: str) -> None:
    import requests.adapters

    try:
        from urllib3.contrib.socks import SOCKSProxyManager
    except ImportError:
        raise ConfigError(f"{name} is a SOCKS proxy. Run `pip install PySocks` for it.") from None
    # requests looks only once, and Hermes imports it before a home's packages can be found.
    vars(requests.adapters).update(SOCKSProxyManager=SOCKSProxyManager)


def team_variables(settings: Settings) -> dict[str, str]:
    found = {"TEAM_PROXY": settings.get("TEAM_PROXY"), "OUR_NO_PROXY": settings.get("NO_PROXY")}
    return {name: value for name, value in found.items() if value}


def variables_of(settings: Settings, me: str, files: Files = host_files) -> dict[str, str]:
    """Those of the team, and the proxies in the settings of this agent's host."""
    from urllib.request import getproxies

    sources = [dict(re.findall(PROXY_SETTING, settings.get(f"{me}_COMMAND")))]
    found = {}
    for path, text in files(settings, me):  # in other files, a proxy may be one tool's
        if path.name == "config.yaml":
            found["HTTP_PROXY"] = getproxies().get("http", "")  # which Hermes takes for all
            sources += [{"TELEGRAM_PROXY": url} for _, url in re.findall(IN_HERMES_CONFIG, text)]
        elif path.name == "settings.json":
            sources.append(dict(re.findall(PROXY_SETTING, text)))
        elif path.name == ".env":
            sources.append(proxies_in_env(text))
    for source in reversed(sources):
        found |= {name.upper(): value for name, value in source.items() if value}
    return {name: value for name, value in found.items() if value} | team_variables(settings)


def proxies_in_env(text: str) -> dict[str, str]:
    """As `dotenv_values`, which would log each line that it cannot read, at every call."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    lines = parse_stream(io.StringIO(text.lstrip("\ufeff") if "_PROXY" in text.upper() else ""))
    values = resolve_variables([(line.key, line.value) for line in lines if line.key], True)
    return {name: value or "" for name, value in values.items() if re.fullmatch(PROXY_NAME, name)}


def proxy_fault(proxy: str, service: str, error: BaseException | None) -> ProxyFailed | None:
    """Why no connection came about. None if one did, or if the proxy has no part in it."""
    from traceback import walk_tb

    story = ""  # only the errors behind it tell, and where they arose. It may hold the password
    while error and not isinstance(error, TeamError):
        steps = [frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__)]
        story += f"{error!r} in {steps}"
        error = error.__context__
    for sign, words in PROXY_FAULTS.items():
        if re.search(sign, story):
            return proxy_failed(proxy, words.format(service))
    return None


def proxy_failed(proxy: str, words: str) -> ProxyFailed:
    return ProxyFailed(f"The proxy at {urlsplit(proxy).netloc.rpartition('@')[2]} {words}.")


def for_programs(team: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that send a program through TEAM_PROXY, if any, and never for loopback."""
    lists = environment.get("NO_PROXY", ""), environment.get("no_proxy", ""), team.get("NO_PROXY")
    direct = dict.fromkeys([*split_list(" ".join(lists)), *LOOPBACK_NAMES])
    found = {"NO_PROXY": "*" if "*" in direct else ",".join(direct)}
    if proxy := team_proxy(team, environment):
        # A program that knows no SOCKS reads no ALL_PROXY either, and is better off without.
        names = ["ALL_PROXY"] if proxy.startswith("socks") else ["HTTPS_PROXY", "HTTP_PROXY"]
        names += [name.upper() for name in environment if name.upper() in PROXY_VARIABLES]
        found |= dict.fromkeys(names, proxy)
    return found | {name.lower(): value for name, value in found.items()}


def team_proxy(team: Settings, environment: Mapping[str, str]) -> str:
    proxy = team.get("TEAM_PROXY", environment.get("TEAM_PROXY", ""))
    return proxy and checked_proxy("TEAM_PROXY", proxy)
