"""Loaded by every Python that a test gateway starts.

It keeps it on loopback, points discord.py at a stand-in, can rename Hermes's private names, and
can give it the routing of 0.23.
"""

import ipaddress
import os
import socket
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from types import CodeType

HOME = os.environ["TEAMWIRE_OFFLINE_HOME"]
DISCORD_URLS = os.path.join(HOME, "discord-standin.urls")
MOVED_NAMES = os.path.join(HOME, "moved-names.txt")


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


def listen_on_loopback(look_up):
    """Hermes's webhook asks to listen on every address."""

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        is_everywhere = flags & socket.AI_PASSIVE and host in (None, "", "0.0.0.0")
        return look_up("127.0.0.1" if is_everywhere else host, port, family, type, proto, flags)

    return getaddrinfo


class AfterImport:
    def __init__(self, module_name, change):
        self.module_name, self.change = module_name, change

    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name == self.module_name else None
        if spec:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), self.change(module))
        return spec


def redirect_discord(discord):
    """discord.py has no setting for its addresses."""
    with open(DISCORD_URLS) as urls:
        api_url, gateway_url = urls.read().split()
    discord.http.Route.BASE = api_url
    gateway = discord.gateway.DiscordWebSocket
    gateway.DEFAULT_GATEWAY = type(gateway.DEFAULT_GATEWAY)(gateway_url)


def add_queue(run_module):
    from hermes_queue import lay_over

    lay_over(run_module)


def move_names(names):
    """As a later release might: the installed packages use other names, and plugins do not."""
    get_code = SourceFileLoader.get_code

    def moved(value):
        if isinstance(value, CodeType):
            return value.replace(co_names=moved(value.co_names), co_consts=moved(value.co_consts))
        if isinstance(value, tuple):
            return tuple(map(moved, value))
        return f"{value}_moved" if isinstance(value, str) and value in names else value

    def get_moved_code(loader, name):
        code = get_code(loader, name)
        return moved(code) if "site-packages" in loader.path else code

    SourceFileLoader.get_code = get_moved_code


sys.addaudithook(refuse_other_hosts)
socket.getaddrinfo = listen_on_loopback(socket.getaddrinfo)
if os.path.exists(DISCORD_URLS):
    sys.meta_path.insert(0, AfterImport("discord", redirect_discord))
if os.environ.get("TEAMWIRE_HERMES_QUEUE"):
    sys.meta_path.insert(0, AfterImport("gateway.run", add_queue))
if os.path.exists(MOVED_NAMES):
    with open(MOVED_NAMES) as listed:
        move_names(set(listed.read().split()))
