"""What becomes of each type and field of a Discord message, as of July 2026.

A field that is in none of these tables is passed over, and an unknown type starts no turn.
"""

# Plain, a reply, and an app's answer to a command. Every other type tells of something that
# happened, such as a pin or a thread's new name, though it has an author and may have content.
SPOKEN_TYPES = (0, 19, 20, 23)
# What a person sees, in the order in which the agent is told of it.
SEEN_FIELDS = """
    content attachments sticker_items stickers poll embeds components activity shared_client_theme
"""

# For `in_words`.
DISCORD_TEMPLATES = {
    "attachments[]": "[File, {filename}{duration_secs}{description}]",
    # What cannot be passed on.
    "sticker_items[]": "[Sticker: {name}]",
    "stickers[]": "[Sticker: {name}]",
    "activity": "[An invitation to an activity, which cannot be passed on]",
    "shared_client_theme": "[A theme, which cannot be passed on]",
    "image": " [Image{url}]",
    "thumbnail": " [Image{url}]",
    "video": " [Video{url}]",
    "media": "[Media{url}]",
    # What is told in words.
    "poll": "[Poll: {question}]\n{answers}\n{results}",
    "answers[]": "- {poll_media}",
    "poll_media": "{text}{emoji}",
    "results": "{answer_counts}",
    "answer_counts[]": "Votes for answer {id}: {count}",
    "embeds[]": (
        "[Embed{provider}{author}{title}{description}{url}{footer}]"
        "{thumbnail}{image}{video}{fields}\n{components}"
    ),
    "fields": "\n{}",
    "fields[]": "- {name}: {value}",
    # Their details.
    "author": ", by {name}",
    "description": ", {}",
    "duration_secs": ", {} s",
    "emoji": " {name}",
    "footer": ", {text}",
    "provider": ", from {name}",
    "title": ", {}",
    "url": " ({})",
    # Components. A row, a section and a container hold others.
    "components[]": (
        "{content}{label}{emoji}{placeholder}{name}{url}{components}{items}{accessory}\n{options}"
    ),
    "accessory": "\n{label}{emoji}{url}{media}{description}",
    "items[]": "{media}{description}",
    "label": "[Button: {}]",
    "options[]": "- {=label}{emoji}{description}",
    "placeholder": "[Menu: {}]",
}
