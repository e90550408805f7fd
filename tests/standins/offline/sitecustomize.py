"""Loaded by every Python that a test gateway starts: keeps it on loopback, and points discord.py at a stand-in."""

import ipaddress
import os
import sys
from importlib.machinery import PathFinder

HOME = os.environ["TEAMWIRE_OFFLINE_HOME"]
DISCORD_URLS = os.path.join(HOME, "discord-standin.urls")


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def refuse_other_hosts(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(
        args[1], tuple
    ):
        host = args[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host and not is_loopback(host):
        with open(os.path.join(HOME, "refused-hosts.log"), "a") as log:
            print(host, file=log)
        raise ConnectionRefusedError(f"Tests stay on loopback, so {host} is refused.")


class DiscordRedirect:
    """discord.py has no setting for its addresses, so they are replaced as soon as it is imported."""

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == "discord" else None
        if spec:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), self.redirect(module))
        return spec

    def redirect(self, discord):
        with open(DISCORD_URLS) as urls:
            api_url, gateway_url = urls.read().split()
        discord.http.Route.BASE = api_url
        socket = discord.gateway.DiscordWebSocket
        socket.DEFAULT_GATEWAY = type(socket.DEFAULT_GATEWAY)(gateway_url)


sys.addaudithook(refuse_other_hosts)
if os.path.exists(DISCORD_URLS):
    sys.meta_path.insert(0, DiscordRedirect())
