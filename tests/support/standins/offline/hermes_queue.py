"""Lays the routing of Hermes 0.23, as its public source shows it, over a gateway of 0.22.

Each conversation gets a durable queue, which a task of its own empties:
- A person's words go through it, and commands and internal events do not.
- It builds each event anew, and calls the gateway's handler past the adapter.
- A message in mid-turn joins it from a side task, and the adapter does not see that turn.
- A report of background work joins it directly, and only where a person has been in it.
- A turn of its own that a crash cut short pauses it, until someone sends /discard.
"""

import asyncio
import contextvars
import dataclasses
import hashlib
import os
from collections import deque
from pathlib import Path

PAUSED = "This conversation is paused: a previous turn did not finish. Send /discard."
STATE = Path(os.environ["TEAMWIRE_OFFLINE_HOME"], "hermes-queue")
executing = contextvars.ContextVar("executing_admission", default=False)


class Line:
    def __init__(self, key):
        self.key = key
        self.waiting = deque()
        self.drain = None
        name = hashlib.sha256(key.encode()).hexdigest()[:16]
        STATE.mkdir(exist_ok=True)
        self.has_heard_a_person = STATE / f"{name}.person"
        self.in_turn = STATE / f"{name}.turn"
        self.is_paused = self.in_turn.exists()


def lay_over(run_module):
    import gateway.wake
    from gateway.platforms.base import BasePlatformAdapter

    runner_class = run_module.GatewayRunner
    handle_directly = runner_class._handle_message
    handle_while_active = BasePlatformAdapter._handle_message_while_active
    lines = {}

    def line_of(runner, event):
        key = runner._session_key_for_source(event.source)
        return lines.get(key) or lines.setdefault(key, Line(key))

    def join(runner, line, event, deliver):
        line.waiting.append((event, deliver))
        if not line.drain or line.drain.done():
            line.drain = asyncio.create_task(drain(runner, line))

    async def drain(runner, line):
        executing.set(True)
        while line.waiting:
            while runner._is_session_running(line.key):
                await asyncio.sleep(0.05)
            event, deliver = line.waiting.popleft()
            profile = event.source.profile
            home = runner._routed_profile_home(profile) if profile else None
            async with runner._async_scope_or_null(run_module._async_profile_runtime_scope, home):
                line.in_turn.touch()
                answer = await runner._handle_message(dataclasses.replace(event))
                line.in_turn.unlink()
                await deliver(answer)

    def posting(adapter, event):
        async def post(answer):
            if answer:
                thread = {"thread_id": event.source.thread_id}
                await adapter.send(event.source.chat_id, str(answer), metadata=thread)

        return post

    async def handle_message(runner, event):
        if event.internal or event.get_command() or executing.get():
            return await handle_directly(runner, event)
        if not runner._is_user_authorized_for_source(event.source):
            return None
        line = line_of(runner, event)
        if line.is_paused:
            return PAUSED
        line.has_heard_a_person.touch()
        answers = asyncio.Queue()
        join(runner, line, event, answers.put)
        return await answers.get()

    async def handle_in_mid_turn(adapter, event, key):
        if event.internal or event.get_command():
            return await handle_while_active(adapter, event, key)

        async def wait_for_answer():
            await posting(adapter, event)(await adapter._message_handler(event))

        adapter._background_tasks.add(asyncio.create_task(wait_for_answer()))
        event._gateway_accepted = True
        return None

    async def admit_report(adapter, event):
        line = line_of(adapter.gateway_runner, event)
        if not line.has_heard_a_person.exists():
            raise gateway.wake.WakeNotAccepted("not_found")
        join(adapter.gateway_runner, line, event, posting(adapter, event))

    runner_class._handle_message = handle_message
    BasePlatformAdapter._handle_message_while_active = handle_in_mid_turn
    gateway.wake.admit_internal_event = admit_report
