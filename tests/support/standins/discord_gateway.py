"""Discord's gateway socket for a FakeDiscord: enough for discord.py to connect and listen."""

import asyncio
import itertools
import socket
import threading
import uuid
from contextlib import contextmanager, suppress

from aiohttp import WSMsgType, web

from teamwire.testing.discord_guild import OWNER_ID

DISPATCH, HEARTBEAT, IDENTIFY, RESUME, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 0, 1, 2, 6, 9, 10, 11
BAD_TOKEN, DISALLOWED_INTENT, UNKNOWN_ERROR = 4004, 4014, 4000
MESSAGE_CONTENT = 1 << 15


class DiscordGateway:
    """`with FakeDiscord() as chat, DiscordGateway(chat):`. Only a connected bot hears events."""

    def __init__(self, chat):
        self.chat = chat
        self._sessions = {}  # socket -> (bot, its queue of events)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        app = web.Application()
        app.router.add_get("/", self._serve)
        self._runner = web.AppRunner(app, shutdown_timeout=1)

    def is_connected(self, bot):
        return any(connected is bot for connected, _ in list(self._sessions.values()))

    def disconnect(self):
        """Close every socket, as Discord does now and then. No session can be resumed."""
        for connection in list(self._sessions):
            self._run(connection.close(code=UNKNOWN_ERROR))

    @contextmanager
    def dropping_events(self):
        """As a socket does that is dead, before either end has noticed."""
        self.chat.listeners.remove(self._publish)
        yield
        self.chat.listeners.append(self._publish)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self._thread.start()
        self._run(self._listen(listener))
        self.chat.gateway_url = f"ws://127.0.0.1:{listener.getsockname()[1]}/"
        self.chat.listeners.append(self._publish)
        return self

    def __exit__(self, *_):
        self.chat.listeners.remove(self._publish)
        self.disconnect()
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _listen(self, listener):
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    def _publish(self, bot, event, payload):
        for connected, events in list(self._sessions.values()):
            if connected is bot:
                self._loop.call_soon_threadsafe(events.put_nowait, (event, payload))

    async def _serve(self, request):
        connection, events = web.WebSocketResponse(), asyncio.Queue()
        await connection.prepare(request)
        sender = asyncio.create_task(self._send_events(connection, events))
        try:
            await connection.send_json({"op": HELLO, "d": {"heartbeat_interval": 41250}})
            async for frame in connection:
                if frame.type is WSMsgType.TEXT:
                    await self._answer(connection, events, frame.json())
        finally:
            sender.cancel()
            self._sessions.pop(connection, None)
        return connection

    async def _send_events(self, connection, events):
        with suppress(ConnectionError):
            for sequence in itertools.count(1):
                event, payload = await events.get()
                await connection.send_json(
                    {"op": DISPATCH, "t": event, "s": sequence, "d": payload}
                )

    async def _answer(self, connection, events, frame):
        if frame["op"] == HEARTBEAT:
            # discord.py notes the time of a beat after sending it, and takes an earlier answer
            # for a stalled socket.
            await asyncio.sleep(0.05)
            await connection.send_json({"op": HEARTBEAT_ACK})
        elif frame["op"] == RESUME:
            await connection.send_json({"op": INVALID_SESSION, "d": False})
        elif frame["op"] == IDENTIFY:
            await self._identify(connection, events, frame["d"])

    async def _identify(self, connection, events, identity):
        bot = self.chat.bot_with(identity["token"])
        if bot is None:
            await connection.close(code=BAD_TOKEN)
        elif identity["intents"] & MESSAGE_CONTENT and not bot.message_content:
            await connection.close(code=DISALLOWED_INTENT)
        else:
            events.put_nowait(("READY", self._ready(bot)))
            if bot.member:
                events.put_nowait(("GUILD_CREATE", self._guild(bot)))
            self._sessions[connection] = (bot, events)

    def _ready(self, bot):
        return {
            "v": 10,
            "user": bot.user,
            "guilds": [{"id": self.chat.guild_id, "unavailable": True}] if bot.member else [],
            "session_id": uuid.uuid4().hex,
            "resume_gateway_url": self.chat.gateway_url,
            "application": {"id": bot.id, "flags": 0},
        }

    def _guild(self, bot):
        return {
            "id": self.chat.guild_id,
            "name": "Team",
            "owner_id": OWNER_ID,
            "unavailable": False,
            "member_count": len(self.chat.bots) + 1,
            "members": [self.chat.member(bot.id)],
            "roles": self.chat.roles(),
            "channels": self.chat.guild_channels(),
            "threads": self.chat.active_threads(bot),
        }
