"""Calls by requests. Its errors and logs may hold a token, so none is passed on as it is."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from teamwire.core.errors import ConfigError, DownloadFailed, NotDelivered, OutcomeUnknown
from teamwire.core.records import Record
from teamwire.core.secrets import redact
from teamwire.core.settings import Settings
from teamwire.platforms.proxies import PASSWORD_REFUSED, proxy_failed, proxy_fault, proxy_for

CONNECT_SECONDS = 10
SECONDS_AFTER_FAULT = 5
LOGGERS_OF_ADDRESSES = ("connection", "connectionpool", "poolmanager", "util.retry")  # urllib3's


class Answer(NamedTuple):
    status: int
    body: Any  # None if it was not JSON
    retry_after: int | None = None  # by the header

    @property
    def fields(self) -> Record:
        """The body, if it is a JSON object."""
        return self.body if isinstance(self.body, dict) else {}


class Http:
    """Calls to one service. What it refuses is an `Answer`; a fault on the way is an error."""

    def __init__(
        self, settings: Settings, service: str, variables: Callable[[], Mapping[str, str]] = dict
    ) -> None:
        """`variables` gives the proxies of the team and the host."""
        self.settings = settings
        self.service = service
        self._by_switchboard = bool(settings.get("TEAM_SWITCHBOARD"))
        self.variables = variables

    def _proxies(self, url: str) -> dict[str, str]:
        """Either way, it leaves requests no choice of its own."""
        if proxy := proxy_for(url, self.variables, self.service):
            return {"http": proxy, "https": proxy}
        return {"no_proxy": urlsplit(url).hostname or ""}

    def _patience(self, with_file: bool) -> float:
        """A switchboard is silent for as long as the whole file takes between it and Telegram."""
        factor = 10 if with_file and self._by_switchboard else 1
        return factor * self.settings.number("TEAM_HTTP_TIMEOUT")

    def ask(self, method: str, url: str, **options: Any) -> Answer:
        """For a call that can be made again with no harm. Any fault raises NotDelivered."""
        try:
            answer = self.request(method, url, **options)
        except OutcomeUnknown:
            raise NotDelivered(f"{self.service} gave no answer.") from None
        if answer.status >= 500:
            raise NotDelivered(f"{self.service} failed (HTTP {answer.status}).")
        return answer

    def post(self, url: str, **options: Any) -> Answer:
        """Raises NotDelivered if nothing can have arrived, and else OutcomeUnknown."""
        answer = self.request("POST", url, allow_redirects=False, **options)
        if self._by_switchboard and answer.status == 503:  # which it says only of what it kept back
            raise NotDelivered(f"{answer.fields.get('description')}.", SECONDS_AFTER_FAULT)
        is_garbled = answer.status < 300 and not isinstance(answer.body, dict)
        if answer.status >= 500 or is_garbled:
            raise OutcomeUnknown(
                f"{self.service} failed (HTTP {answer.status}), and may have the message.",
                SECONDS_AFTER_FAULT,
            )
        return answer

    def download(self, url: str, most_bytes: int) -> bytes:
        """Stops reading once it has more than `most_bytes`."""
        import requests

        _mask_urllib3_logs()
        timeout = self._patience(with_file=True)
        content = bytearray()
        try:
            with _call("GET", url, self._proxies(url), timeout=timeout, stream=True) as response:
                if not response.ok:
                    raise DownloadFailed(f"HTTP {response.status_code}")
                response.raw.enforce_content_length = True  # which urllib3 1 does not by itself
                for chunk in response.iter_content(2**16):
                    content += chunk
                    if len(content) > most_bytes:
                        break
        except requests.exceptions.ChunkedEncodingError:
            raise DownloadFailed("the download broke off") from None
        except (requests.RequestException, ValueError):
            raise DownloadFailed("the chat service did not answer") from None
        return bytes(content)

    def request(self, method: str, url: str, **options: Any) -> Answer:
        """Any answer at all. Raises NotDelivered, or OutcomeUnknown, where there is none."""
        # Importing requests is most of the time that a send takes, so only a call does it.
        import requests
        from requests.exceptions import ProxyError
        from urllib3.exceptions import MaxRetryError

        _mask_urllib3_logs()
        seconds = self._patience(with_file="files" in options)
        timeout = (min(seconds, CONNECT_SECONDS), seconds)
        try:
            proxies = self._proxies(url)
            response = _call(method, url, proxies, timeout=timeout, **options)
        except ValueError:
            raise ConfigError(
                f"{self.service.upper()}_API_URL in {self.settings.path} is not a web address."
            ) from None
        except requests.RequestException as error:
            never_connected = error.args and isinstance(error.args[0], MaxRetryError)
            if "http" in proxies:
                if fault := proxy_fault(proxies["http"], self.service, error):
                    raise fault from None
                # urllib3 may blame the proxy too for a connection that breaks after the request.
                never_connected = never_connected and not isinstance(error, ProxyError)
            if never_connected and self._by_switchboard:
                raise NotDelivered(
                    "the team's switchboard is not running. The operator starts it with "
                    "`setup_team.py up`."
                ) from None
            if never_connected:
                raise NotDelivered(f"could not connect to {self.service}.") from None
            if self._by_switchboard:  # which `up` starts again within a second
                raise OutcomeUnknown("the team's switchboard gave no answer.") from None
            raise OutcomeUnknown(
                f"{self.service} gave no answer, and may or may not have the message.",
                SECONDS_AFTER_FAULT,
            ) from None
        except OSError as error:  # the one fault that requests leaves bare
            raise NotDelivered(f"{error}. Correct REQUESTS_CA_BUNDLE or CURL_CA_BUNDLE.") from None
        body = None
        retry_after = None
        with contextlib.suppress(ValueError):
            body = response.json()
        has_no_tunnel = url.startswith("http:") and proxies.get("http", "").startswith("http")
        if has_no_tunnel and response.status_code in (401, 407) and body is None:
            raise proxy_failed(proxies["http"], PASSWORD_REFUSED)
        with contextlib.suppress(KeyError, ValueError):
            retry_after = int(response.headers["Retry-After"])
        return Answer(response.status_code, body, retry_after)


def _call(method: str, url: str, proxies: dict[str, str], **options: Any) -> Any:
    import requests

    class ByProxy(requests.adapters.HTTPAdapter):
        """On the way to plain HTTP, requests would trust any certificate of an https:// proxy."""

        def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
            super().cert_verify(conn, proxies.get("http", url), verify, cert)  # type: ignore

    with requests.Session() as session:
        session.mount("http://", ByProxy())
        if "Authorization" in options.get("headers", ()):
            session.auth = lambda call: call  # or a login in ~/.netrc would take its place
        return session.request(method, url, proxies=proxies, **options)


def _mask_urllib3_logs() -> None:
    """It logs addresses, and Telegram's hold the token."""
    import logging

    for name in LOGGERS_OF_ADDRESSES:
        logging.getLogger(f"urllib3.{name}").addFilter(_mask_log_entry)


def _mask_log_entry(entry: Any) -> bool:
    text = entry.getMessage()
    masked = redact(text)
    if masked != text:
        entry.msg = masked
        entry.args = ()
        entry.exc_info = None  # its traceback would quote the same
    return True
