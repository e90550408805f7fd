"""What all hosts share whose bot is read by our listener. Start at `program.py`."""
