"""What people send besides plain text, in the platforms' own shapes, and what the agent reads."""

FILE = {"file_id": "f1", "file_unique_id": "u1"}
PICTURE = FILE | {"width": 90, "height": 90}
CLIP = PICTURE | {"duration": 7}
PLACE = {"latitude": 0.0, "longitude": 32.5}
CHANNEL = {"id": -100777, "type": "channel", "title": "News"}
ANN = {"id": 77, "is_bot": False, "first_name": "Ann"}
STICKER = PICTURE | {"type": "regular", "is_animated": False, "is_video": False, "emoji": "👍"}
POLL = {
    "id": "1",
    "question": "Which day?",
    "options": [
        {"persistent_id": "a", "text": "Monday", "voter_count": 0},
        {"persistent_id": "b", "text": "Friday", "voter_count": 2},
    ],
    "total_voter_count": 2,
    "is_closed": False,
    "is_anonymous": True,
    "type": "regular",
    "allows_multiple_answers": False,
    "allows_revoting": False,
    "members_only": False,
}
CHECKLIST = {
    "title": "Launch",
    "tasks": [
        {"id": 1, "text": "Build", "completed_by_user": ANN, "completion_date": 5},
        {"id": 2, "text": "Ship", "completion_date": 0},
    ],
}
GIVEAWAY = {"winners_selection_date": 5, "winner_count": 1, "prize_description": "a mug"}
INVOICE = {"title": "Mug", "description": "Blue", "start_parameter": "", "currency": "EUR"}

# By field: its value, what the agent reads, and the name of the file that is fetched, if any.
TELEGRAM = {
    "animation": (CLIP, "[Animation]", "animation.mp4"),
    "live_photo": (CLIP, "[Live photo, of which only the still can be passed on]", None),
    "photo": ([PICTURE | {"file_id": "small"}, PICTURE], "[Photo]", ""),
    "video": (CLIP | {"file_name": "bug.mov"}, "[Video, bug.mov, 7 s]", "bug.mov"),
    "video_note": (FILE | {"length": 9, "duration": 7}, "[Video message, 7 s]", "video.mp4"),
    "voice": (FILE | {"duration": 7}, "[Voice message, 7 s]", "voice.ogg"),
    "audio": (FILE | {"duration": 7, "title": "Intro"}, "[Audio, Intro, 7 s]", "audio.mp3"),
    "document": (FILE | {"file_name": "a.pdf"}, "[File, a.pdf]", "a.pdf"),
    "sticker": (STICKER, "[Sticker 👍]", None),
    "story": ({"chat": CHANNEL, "id": 1}, "[A story, which bots cannot see]", None),
    "paid_media": (
        {"star_count": 5, "paid_media": [{"type": "preview"}]},
        "[Paid media, which cannot be passed on]",
        None,
    ),
    "poll": (POLL, "[Poll: Which day?]\n- Monday (votes: 0)\n- Friday (votes: 2)", None),
    "checklist": (CHECKLIST, "[Checklist, Launch]\n- Build (done)\n- Ship", None),
    "contact": ({"first_name": "Ann", "phone_number": "+1555"}, "[Contact: Ann, +1555]", None),
    "venue": (
        {"location": PLACE, "title": "Dock", "address": "Pier 4"},
        "[Place, Dock, Pier 4] [Location: 0.0, 32.5]",
        None,
    ),
    "location": (PLACE, "[Location: 0.0, 32.5]", None),
    "dice": ({"emoji": "🎲", "value": 4}, "[Dice 🎲, showing 4]", None),
    "game": (
        {"title": "Go", "description": "Stones", "photo": [PICTURE], "text": "Top: 9"},
        "[Game, Go, Stones] Top: 9",
        None,
    ),
    "invoice": (
        INVOICE | {"total_amount": 950},
        "[Invoice, Mug, Blue, for 950 of EUR's smallest unit]",
        None,
    ),
    "giveaway": (GIVEAWAY | {"chats": [CHANNEL]}, "[Giveaway, a mug]", None),
    "giveaway_winners": (
        GIVEAWAY | {"chat": CHANNEL, "giveaway_message_id": 1, "winners": [ANN]},
        "[The winners of a giveaway, a mug]",
        None,
    ),
    "reply_markup": (
        {"inline_keyboard": [[{"text": "Open", "url": "https://example.org"}]]},
        "[Button: Open (https://example.org)]",
        None,
    ),
}


def paragraph(*runs):
    return {"type": "paragraph", "text": list(runs)}


def cell(text):
    return {"text": text, "align": "left", "valign": "top"}


RICH_BLOCKS = [
    {"type": "heading", "text": "Plan", "size": 1},
    paragraph({"type": "mention", "text": "@pine_bot", "username": "pine_bot"}, " price these"),
    paragraph("by ", {"type": "url", "text": "this list", "url": "https://example.org/l"}),
    {"type": "table", "caption": "Parts", "cells": [[cell("bolt"), cell("40")], [cell("nut")]]},
    {
        "type": "list",
        "items": [
            {"label": "1.", "blocks": [paragraph("ask")], "is_checked": True},
            {"label": "2.", "blocks": [paragraph({"type": "strikethrough", "text": "pay"})]},
        ],
    },
    {"type": "details", "summary": "More", "blocks": [paragraph({"type": "bold", "text": "VAT"})]},
    {"type": "mathematical_expression", "expression": "x^2"},
    {"type": "blockquote", "blocks": [paragraph("Ask."), paragraph("@elm_bot")], "credit": "Ann"},
    {"type": "pre", "text": "ls", "language": "sh"},
]
RICH_WORDS = """# Plan
@pine_bot price these
by this list (https://example.org/l)
Parts
| bolt | 40 |
| nut |
1. [done] ask
2. ~~pay~~
More
VAT
$x^2$
> Ask.
> @elm_bot — Ann
```sh
ls
```"""

ATTACHMENT = {"id": "5", "size": 3, "url": "http://127.0.0.1/a", "proxy_url": "http://127.0.0.1/a"}
DISCORD_STICKER = {"id": "5", "name": "Wave", "format_type": 1}
IN_A_PACK = {"type": 1, "tags": "", "description": None, "pack_id": "6", "sort_value": 0}
BUTTON = {"type": 2, "id": 3, "style": 5, "label": "Open", "url": "https://example.org"}
DISCORD = {
    "attachments": (
        [ATTACHMENT | {"filename": "voice-message.ogg", "duration_secs": 7}],
        "[File, voice-message.ogg, 7 s]",
    ),
    "sticker_items": ([DISCORD_STICKER], "[Sticker: Wave]"),
    "stickers": ([DISCORD_STICKER | IN_A_PACK], "[Sticker: Wave]"),
    "poll": (
        {
            "question": {"text": "Which day?"},
            "answers": [{"answer_id": 1, "poll_media": {"text": "Monday"}}],
            "expiry": "2040-01-01T00:00:00+00:00",
            "allow_multiselect": False,
            "layout_type": 1,
            "results": {"answer_counts": [], "is_finalized": False},
        },
        "[Poll: Which day?]\n- Monday",
    ),
    "embeds": (
        [
            {
                "type": "rich",
                "title": "CI",
                "fields": [{"name": "Red", "value": "3", "inline": True}],
            }
        ],
        "[Embed, CI]\n- Red: 3",
    ),
    "components": (
        [
            {"type": 10, "id": 1, "content": "Ready."},
            {"type": 1, "id": 2, "components": [BUTTON]},
        ],
        "Ready.\n[Button: Open] (https://example.org)",
    ),
    "activity": ({"type": 1}, "[An invitation to an activity, which cannot be passed on]"),
    "shared_client_theme": (
        {"colors": ["ffffff"], "gradient_angle": 0, "base_mix": 0, "base_theme": 1},
        "[A theme, which cannot be passed on]",
    ),
}


def long_paste(lines=200, opening="@pine_bot fix this:"):
    return "\n".join([opening, *(f"line {number:04} of the build log" for number in range(lines))])


# They add nothing to what was said.
TELEGRAM_IDLE_FIELDS = """
    direct_messages_topic sender_boost_count sender_business_bot sender_tag guest_query_id
    business_connection_id via_bot guest_bot_caller_user guest_bot_caller_chat has_protected_content
    is_paid_post author_signature paid_star_count suggested_post_info effect_id
    show_caption_above_media has_media_spoiler
"""
# They tell of something that happened, which nobody said.
SERVICE_FIELDS = """
    new_chat_members left_chat_member chat_owner_left chat_owner_changed new_chat_title
    new_chat_photo delete_chat_photo group_chat_created supergroup_chat_created channel_chat_created
    message_auto_delete_timer_changed migrate_to_chat_id migrate_from_chat_id pinned_message
    successful_payment refunded_payment users_shared chat_shared gift unique_gift gift_upgrade_sent
    connected_website write_access_allowed passport_data proximity_alert_triggered boost_added
    chat_background_set checklist_tasks_done checklist_tasks_added direct_message_price_changed
    forum_topic_created forum_topic_edited forum_topic_closed forum_topic_reopened
    general_forum_topic_hidden general_forum_topic_unhidden giveaway_created giveaway_completed
    managed_bot_created paid_message_price_changed poll_option_added poll_option_deleted
    suggested_post_approved suggested_post_approval_failed suggested_post_declined
    suggested_post_paid suggested_post_refunded video_chat_scheduled video_chat_started
    video_chat_ended video_chat_participants_invited web_app_data
"""
PLAIN_ENTITIES = """
    mention hashtag cashtag bot_command url email phone_number bold italic underline spoiler code
    custom_emoji
"""
# They add nothing to what was said, or come only with a type that nobody said.
DISCORD_IDLE_FIELDS = """
    mention_roles mention_everyone mention_channels flags pinned tts call application
    application_id interaction interaction_metadata nonce message_reference thread position
    role_subscription_data purchase_notification lobby_member reactions
"""
