"""`report`: what went wrong in an exported chat, where, and what to do.

reading     source (the file), export (its chats), formats (the platforms that have one)
following   participants and guesses (who is an agent), posts (who says what to whom), phrases
finding     loops, floods, half_written, handoffs, replay; analysis runs them all
showing     terminal, page with its timeline, as_json
"""
