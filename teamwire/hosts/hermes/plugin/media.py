"""Hermes teaches its model to hand over a file by writing MEDIA:/path."""

import os


def split_media(answer: str) -> tuple[str, list[str]]:
    """The answer's words, and the files that it names. Hermes's own rules say which may be sent."""
    if "MEDIA:" not in answer:
        return answer, []
    from gateway.platforms.base import BasePlatformAdapter

    named, words = BasePlatformAdapter.extract_media(answer)
    paths = [path for path, _is_voice in BasePlatformAdapter.filter_media_delivery_paths(named)]
    if not paths or len(paths) < len(named):  # the reader must see what else was named
        return answer, paths
    return words.strip() or ", ".join(map(os.path.basename, paths)), paths
