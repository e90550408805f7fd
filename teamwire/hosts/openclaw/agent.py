"""OpenClaw as the listener's program. The listener owns the bot, and starts the gateway."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from http import HTTPStatus

from teamwire.core.errors import ConfigError
from teamwire.core.secrets import redact
from teamwire.core.store import Record
from teamwire.core.team import Team
from teamwire.core.text import clip
from teamwire.hosts.listening.program import Outcome, Program, Prompt, home_of, with_scripts
from teamwire.hosts.openclaw.exchange import PLUGIN_PATH, Exchange, Refused
from teamwire.hosts.openclaw.gateway import Broken, Gateway, GaveUp
from teamwire.hosts.openclaw.installation import INSTALL, Installation
from teamwire.hosts.openclaw.jobs import Jobs
from teamwire.hosts.openclaw.providers import login_command, providers_of
from teamwire.pacing.proxy import Proxy

log = logging.getLogger("teamwire")

SECONDS_TO_START = 300  # it takes 15 on a quiet machine, and ten times that on a busy one
MOST_STARTS = 2  # on a busy machine, it can miss a time limit of its own and exit
LONGEST_REASON = 400
NO_REASON = "internal error"  # all that the gateway says of most failures
WITHOUT_PLUGIN = (
    "OpenClaw did not load Teamwire's plugin. It refuses what needs an approval, a cancel leaves "
    "its background commands running, and a send by script belongs to no task. "
    "See `plugins` in its settings."
)


class OpenClaw(Program):
    name = "OpenClaw"

    def __init__(self, team: Team, timeout: float) -> None:
        super().__init__(team, timeout)
        self.installation = Installation(team, team.me, home_of(team))
        self.jobs = Jobs()
        self._gateway: Gateway | None = None
        self._proxies: list[Proxy] = []
        self._running = ExitStack()  # the gateway and its proxies

    def open(self) -> None:
        self._ready_gateway(lambda: False)

    def run(self, prompt: Prompt) -> Outcome:
        try:
            gateway = self._ready_gateway(prompt.withdrawn.is_set)
        except GaveUp:
            return self.stopped(prompt)
        exchange = Exchange(self.team, gateway, prompt)
        earlier_calls = self._model_calls()
        outcome = self._take_turn(exchange)
        self.jobs.note(prompt.turn)
        return outcome._replace(calls=self._model_calls() - earlier_calls, tokens=exchange.tokens)

    def stop(self) -> None:
        self._gateway = None
        self._running.close()

    def stop_cancelled(self, is_cancelled: Callable[[Record], bool]) -> None:
        self.jobs.stop(is_cancelled)

    def has_work_for(self, request_key: str) -> bool:
        return self.jobs.any_serves(request_key)

    # --- Starting ---

    def _ready_gateway(self, is_withdrawn: Callable[[], bool]) -> Gateway:
        """Starts one if none runs. Raises ConfigError, or GaveUp if the turn is withdrawn."""
        seconds = min(SECONDS_TO_START, self.timeout)
        deadline = time.monotonic() + seconds
        starts = 0

        def give_up() -> bool:
            return is_withdrawn() or time.monotonic() >= deadline

        while not (self._gateway and self._gateway.is_alive):
            self.stop()
            gateway = self._start()
            starts += 1
            try:
                gateway.await_ready(give_up)
                self._greet_plugin(gateway, give_up)
                self._gateway = gateway
            except (Broken, GaveUp) as error:
                self.stop()
                if is_withdrawn():
                    raise GaveUp from None
                if give_up() or starts >= MOST_STARTS:
                    problem = str(error) or f"did not start within {seconds:g} s"
                    advice = f"See that `openclaw gateway run` works, or install it: {INSTALL}."
                    output = self._log_output(gateway)
                    raise ConfigError(f"OpenClaw {problem}. {advice} {output}") from None
        return self._gateway

    def _start(self) -> Gateway:
        self.installation = Installation(
            self.team, self.team.me, home_of(self.team)
        )  # as it is now
        log.info("Starting OpenClaw's gateway, in %s.", self.installation.folder)
        account = self.account()
        proxies = {}
        for provider in providers_of(self.installation) if account else []:
            if provider.url:
                proxies[provider.name] = self._running.enter_context(Proxy(provider.url, account))
            else:
                log.warning("Calls to %s are not paced: %s.", provider.name, provider.why_unpaced)
        self._proxies = list(proxies.values())
        environment = with_scripts(self.team, self.installation.environment)
        base_urls = {name: proxy.url for name, proxy in proxies.items()}
        gateway = Gateway(self.installation, environment, base_urls)
        self._running.callback(gateway.close)
        return gateway

    def _greet_plugin(self, gateway: Gateway, give_up: Callable[[], bool]) -> None:
        if gateway.call(PLUGIN_PATH, {"mark": ""}, give_up).status != HTTPStatus.OK:
            log.warning("%s", WITHOUT_PLUGIN)

    # --- A turn ---

    def _take_turn(self, exchange: Exchange) -> Outcome:
        try:
            return Outcome(exchange.answer())
        except GaveUp:
            self.jobs.end(exchange.prompt.turn)
            return self.stopped(exchange.prompt)
        except Refused as refusal:
            return Outcome(self._explained(refusal, exchange.gateway), failed=True)
        except Broken as error:
            self.stop()  # the next turn starts another
            return Outcome(f"OpenClaw {error}. {self._log_output(exchange.gateway)}", failed=True)

    def _model_calls(self) -> int:
        return sum(proxy.model_calls for proxy in self._proxies)

    def _explained(self, refusal: Refused, gateway: Gateway) -> str:
        if refusal.status == HTTPStatus.UNAUTHORIZED:
            self.stop()  # so that the next turn finds the new login
            return f"OpenClaw is not logged in. Run {login_command(self.installation)}."
        if str(refusal) == NO_REASON:
            return f"OpenClaw failed, and gave no reason. {self._log_output(gateway)}"
        first_line = redact(str(refusal)).partition("\n")[0]
        return f"OpenClaw failed: {clip(first_line, LONGEST_REASON).rstrip('.')}."

    def _log_output(self, gateway: Gateway) -> str:
        """Its output stays out of the chat: it holds earlier answers. Returns where to find it."""
        if tail := self.masked_tail(gateway.output()):
            log.warning("The output of OpenClaw:\n%s", tail)
        return f"`setup_team.py logs {self.team.me}` shows its output."
