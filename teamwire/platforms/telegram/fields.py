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

# The rest is the record of what else there is. Tests show that the idle ones change nothing.

# They say who wrote what, where, and in answer to what.
READ_FIELDS = """
    message_id message_thread_id is_topic_message from sender_chat chat date edit_date text entities
    caption caption_entities media_group_id forward_origin reply_to_message external_reply quote
    rich_message reply_to_story reply_to_checklist_task_id reply_to_poll_option_id
    link_preview_options
"""
# They add nothing to what was said.
IDLE_FIELDS = """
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
