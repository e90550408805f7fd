"""What becomes of each field of a Telegram message, as of Bot API 10.1.

A field that is in none of these tables is passed over, and alone it starts no turn.
"""

# What a person sees besides the text, in the order in which the agent is told of it.
SHOWN_FIELDS = """
    animation live_photo photo video video_note voice audio document sticker story
    paid_media poll checklist contact venue location dice game invoice giveaway giveaway_winners
    reply_markup
"""
# Each of these comes with a copy in an older field.
DOUBLED_FIELDS = {"animation": "document", "live_photo": "photo", "venue": "location"}
# What is fetched, and the name for a file that has none.
FILE_FIELDS = {
    "document": "",
    "photo": "",
    "animation": "animation.mp4",
    "video": "video.mp4",
    "video_note": "video.mp4",
    "audio": "audio.mp3",
    "voice": "voice.ogg",
    "voice_note": "voice.ogg",
}
# Posts that no person made just now.
AUTOMATIC_FIELDS = ("is_automatic_forward", "is_from_offline")
# Entities that change what a text means. All others are its style, or are plain from the text.
QUOTING_ENTITIES = ("blockquote", "expandable_blockquote")
MARKED_ENTITIES = (
    *QUOTING_ENTITIES,
    "date_time",
    "pre",
    "strikethrough",
    "text_link",
    "text_mention",
)

# For `in_words`.
TELEGRAM_TEMPLATES = {
    # Files.
    "animation": "[Animation]",
    "live_photo": "[Live photo, of which only the still can be passed on]",
    "photo": "[Photo]",
    "video": "[Video{file_name}{duration}]",
    "video_note": "[Video message{duration}]",
    "voice": "[Voice message{duration}]",
    "voice_note": "[Voice message{duration}]",
    "audio": "[Audio{performer}{title}{file_name}{duration}]",
    "document": "[File{file_name}]",
    # What cannot be passed on.
    "sticker": "[Sticker{emoji}]",
    "story": "[A story, which bots cannot see]",
    "paid_media": "[Paid media, which cannot be passed on]",
    "media": " [with an attachment that cannot be passed on]{link}",
    "explanation_media": " [with an attachment that cannot be passed on]{link}",
    "giveaway": "[Giveaway{prize_description}]",
    "giveaway_winners": "[The winners of a giveaway{prize_description}]",
    # What is told in words.
    "poll": "[Poll: {question}{description}{explanation}]{media}{explanation_media}\n{options}",
    "options[]": "- {text}{voter_count}{media}",
    "checklist": "[Checklist{title}]\n{tasks}",
    "tasks[]": "- {text}{completed_by_user}{completed_by_chat}",
    "contact": "[Contact: {first_name}{last_name}{phone_number}]{vcard}",
    "venue": "[Place{title}{address}] {location}",
    "location": "[Location: {latitude}, {longitude}]",
    "dice": "[Dice{emoji}, showing {value}]",
    "game": "[Game{title}{description}] {text}",
    "invoice": "[Invoice{title}{description}, for {total_amount} of {currency}'s smallest unit]",
    "reply_markup": "{inline_keyboard}",
    "inline_keyboard[][]": "[Button: {text}{url}{copy_text}]",
    # Their details.
    "address": ", {}",
    "completed_by_chat": " (done)",
    "completed_by_user": " (done)",
    "copy_text": ", which copies {text}",
    "description": ", {}",
    "duration": ", {} s",
    "email_address": " ({})",
    "emoji": " {}",
    "explanation": ", {}",
    "file_name": ", {}",
    "last_name": " {}",
    "link": "{url}",
    "performer": ", {}",
    "phone_number": ", {}",
    "prize_description": ", {}",
    "title": ", {}",
    "unix_time": " (Unix time {})",
    "url": " ({})",
    "user": "{username}",
    "username": " (@{})",
    "vcard": "\n{}",
    "voter_count": " (votes: {})",
    # Entities, and the blocks and runs of a rich message. Any other type gives its text.
    "type:animation": "{animation} {caption}",
    "type:audio": "{audio} {caption}",
    "type:blockquote": "{>text}{>blocks}{credit}",
    "type:code": "`{text}`",
    "type:collage": "{blocks}\n{caption}",
    "type:custom_emoji": "{alternative_text}",
    "type:date_time": "{text}{unix_time}",
    "type:details": "{summary}\n{blocks}",
    "type:divider": "---",
    "type:email_address": "{text}{email_address}",
    "type:expandable_blockquote": "{>text}",
    "type:heading": "# {text}",
    "type:list": "{items}",
    "type:map": "{location} {caption}",
    "type:mathematical_expression": "${expression}$",
    "type:phone_number": "{text}{phone_number}",
    "type:photo": "{photo} {caption}",
    "type:pre": "```{language}\n{text}\n```",
    "type:pullquote": "{>text}{credit}",
    "type:slideshow": "{blocks}\n{caption}",
    "type:strikethrough": "~~{text}~~",
    "type:subscript": "_{text}",
    "type:superscript": "^{text}",
    "type:table": "{caption}\n{cells}",
    "type:text_link": "{text}{url}",
    "type:text_mention": "{text}{user}",
    "type:url": "{text}{url}",
    "type:video": "{video} {caption}",
    "type:voice_note": "{voice_note} {caption}",
    "type:None": "{text}{blocks}{credit}",  # the message itself, and a caption
    "cells[]": "{}|",
    "cells[][]": "| {text} ",
    "credit": " — {}",  # on a quotation's own line, where it mentions nobody
    "is_checked": "[done] ",
    "items[]": "{label} {is_checked}{blocks}",
}
