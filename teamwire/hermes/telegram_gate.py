"""The gate in front of Hermes's Telegram adapter."""

from __future__ import annotations

import asyncio
import functools
from collections import deque
from typing import Any

from teamwire.core.records import Record
from teamwire.hermes.events import replayed
from teamwire.hermes.gate import Gate, Ruling
from teamwire.hermes.output import Post
from teamwire.hermes.patches import patch
from teamwire.hermes.run import note_post
from teamwire.platforms.telegram.read import content_of

# Ahead of Hermes's handlers, and not the usual -1: only the first handler of a group runs.
TELEGRAM_HANDLER_GROUP = -16
TELEGRAM_APPROVAL_BUTTON = "ea:"  # how its data begins
TELEGRAM_CAPTIONED = ("photo", "video", "audio", "voice", "document")  # what Hermes fetches itself
TELEGRAM_DESCRIBED = ("sticker", "location")  # what it has words of its own for
KEEP_PENDING = {"drop_pending_updates": False}
MOST_ADMITTED = 100  # Hermes handles the updates of several chats at once
BACKLOG_POLL_SECONDS = 0.25
LONGEST_WAIT_FOR_BACKLOG = 30  # seconds; a busy chat is never quiet


class TelegramGate(Gate):
    hears_menu = True

    def install(self) -> None:
        from telegram import Update
        from telegram.ext import TypeHandler

        self._admitted: deque[tuple[int, int]] = deque(maxlen=MOST_ADMITTED)
        self._handler = TypeHandler(Update, self._on_update)
        self._rulings: dict[int, Ruling] = {}  # by the id of an update that waits for its handlers
        self._keep_pending_updates()
        if self.client is None:
            self._gate_the_webhook()
        else:
            self._add_handler(self.client)
        self._overrule_topic_filter()
        patch(self.adapter, "_send_with_dm_topic_reply_anchor_retry", _noting_album)

    def place(self, channel: str) -> Record:
        return {"chat_id": self.team.group_id(), "chat_type": "group", "thread_id": channel or "1"}

    async def read_backlog(self) -> None:
        await self.wait_for_quiet()

    async def wait_for_quiet(self) -> None:
        """Telegram counts an update as pending until the client, having queued it, polls again."""
        async with asyncio.timeout(LONGEST_WAIT_FOR_BACKLOG):
            while (await self._application.bot.get_webhook_info()).pending_update_count:
                await asyncio.sleep(BACKLOG_POLL_SECONDS)
            await self._application.update_queue.join()

    async def replay(self, update: Record, words: str) -> bool:
        """Through the library's own class, since Hermes's would take it for a double."""
        from telegram import Update
        from telegram.ext import Application

        again = Update.de_json(update, self._application.bot)
        self._admit(again.message, words)
        await Application.process_update(self._application, again)
        return True

    async def _rule_on(self, update: Any) -> Ruling:
        message = getattr(update, "message", None) or getattr(update, "edited_message", None)
        if not message:
            return Ruling("pass")
        from_bot = bool(message.from_user and message.from_user.is_bot)
        ruling = await self.judge(update.to_dict(), from_bot)
        is_moving_location = update.edited_message and message.location  # each step is an edit
        return Ruling("drop") if is_moving_location else ruling

    async def _on_update(self, update: Any, _context: Any) -> None:
        from telegram.ext import ApplicationHandlerStop

        if replayed.get():
            return
        is_judged = update.update_id in self._rulings
        decision, content = (
            self._rulings.pop(update.update_id) if is_judged else await self._rule_on(update)
        )
        if decision == "drop" or (
            update.callback_query and self._is_refused(update.callback_query)
        ):
            raise ApplicationHandlerStop
        if decision == "admit":
            self._admit(update.message, content)

    def _admit(self, message: Any, words: str) -> None:
        self._admitted.append((message.chat.id, message.message_id))
        show_on_telegram(message, words)

    def _is_refused(self, press: Any) -> bool:
        """On Discord, a setting of Hermes's does this."""
        is_approval = press.message and (press.data or "").startswith(TELEGRAM_APPROVAL_BUTTON)
        if not is_approval:
            return False
        return not self.may_press(str(press.from_user.id), str(press.message.chat.id))

    def _add_handler(self, application: Any) -> None:
        """Telegram is told of an update once that is queued, so it is judged on its way there."""
        self._application = application
        if self._handler in application.handlers.get(TELEGRAM_HANDLER_GROUP, ()):
            return
        application.add_handler(self._handler, group=TELEGRAM_HANDLER_GROUP)
        queue = application.update_queue

        async def put_once_judged(update: Any) -> None:
            if hasattr(update, "update_id"):  # else the library's own signal to stop
                self._rulings[update.update_id] = await self._rule_on(update)
            await type(queue).put(queue, update)

        queue.put = put_once_judged

    def _keep_pending_updates(self) -> None:
        """Hermes would drop work and pauses: 0.19 at its start, and later ones after a conflict."""
        if self.client and not hasattr(self.adapter, "_start_polling_once"):
            return
        start_polling = functools.partial(type(self.adapter)._start_polling_once, self.adapter)

        async def start_behind_gate(application: Any, **options: Any) -> Any:
            self._add_handler(application)
            return await start_polling(application, **options | KEEP_PENDING)

        self.adapter._start_polling_once = start_behind_gate

    def _gate_the_webhook(self) -> None:
        """Hermes 0.19 starts one on an object that is yet to be made, and takes no attributes."""
        from telegram.ext import Updater

        adapter = self.adapter
        is_reconnecting = hasattr(adapter, "teamwire_gate")
        adapter.teamwire_gate = self
        if is_reconnecting:
            return
        start_webhook = Updater.start_webhook

        async def start_behind_gate(updater: Any, **options: Any) -> Any:
            if adapter._app and adapter._app.updater is updater:
                adapter.teamwire_gate._add_handler(adapter._app)
                options |= KEEP_PENDING
            return await start_webhook(updater, **options)

        Updater.start_webhook = start_behind_gate

    def _overrule_topic_filter(self) -> None:
        """`allowed_topics` would drop a person's mention in another topic."""
        hermes_filter = getattr(self.adapter, "_should_process_message", None)
        if not hermes_filter:
            return

        def should_process(message: Any, **options: Any) -> bool:
            is_admitted = (message.chat.id, message.message_id) in self._admitted
            return is_admitted or hermes_filter(message, **options)

        self.adapter._should_process_message = should_process


async def _noting_album(send: Post, *args: Any, **kwargs: Any) -> Any:
    """The adapter keeps the ids of an answer's pictures to itself."""
    sent = await send(*args, **kwargs)
    for picture in sent if isinstance(sent, tuple) else ():
        note_post(str(picture.chat_id), str(picture.id))
    return sent


def show_on_telegram(message: Any, content: str) -> None:
    """Hermes reads only a text or a caption, and drops a message that it has no handler for."""
    is_described = any(getattr(message, name) for name in TELEGRAM_DESCRIBED)
    if content == message.text or (is_described and content == content_of(message.to_dict())):
        return
    with message._unfrozen():
        message.video = message.video or message.video_note
        if any(getattr(message, name) for name in TELEGRAM_CAPTIONED):
            message.caption, message.caption_entities = content, ()
        else:
            message.text, message.entities = content, ()
            message.sticker = message.location = None
