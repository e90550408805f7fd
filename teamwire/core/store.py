"""Where an agent keeps its state: a JSON file for each record, in folders by purpose."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

from teamwire.core.errors import ConfigError
from teamwire.core.files import make_private, surplus_files, write_whole
from teamwire.core.records import Record
from teamwire.core.text import digest, random_id

STATE_FORMAT = 1
FULL_SHARD = 48  # a folder of closed records that passes this is cut to...
PRUNED_SHARD = 32
CLOSED = "closed"


class Store:
    """A record has a `key`, which names its file. When its work is over it moves to `closed`."""

    needs_lock = True  # other processes write here too

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, folder: str, key: str) -> Path:
        return Path(self._file_name(folder, key))

    def _file_name(self, folder: str, key: str) -> str:
        """Plain text, since a keeper reads all the time and making a Path costs as much."""
        # Closed records lie in 256 shards, so that finding and pruning cost the same at any age.
        shard = digest(key)[:2] if folder == CLOSED else ""
        return os.path.join(self.root, folder, shard, f"{key}.json")

    def upload_path(self, key: str) -> Path:
        """The file that is posted with a message. It is kept as long as the message's record."""
        return self.root / "uploads" / key

    def exists(self, folder: str, key: str) -> bool:
        return self.path(folder, key).exists()

    def load(self, folder: str, key: str) -> Record | None:
        path = self._file_name(folder, key)
        try:
            with open(path, "rb", buffering=0) as file:
                record = json.loads(file.read(), parse_constant=int)  # which refuses NaN
        except FileNotFoundError:
            return None
        except (ValueError, RecursionError):
            record = None
        stored_format = record.get("format") if isinstance(record, dict) else None
        if isinstance(stored_format, int) and stored_format > STATE_FORMAT:
            raise ConfigError(
                f"{path} has state format {stored_format}, but this script reads format "
                f"{STATE_FORMAT}. Upgrade Teamwire, and every copy of its scripts."
            )
        if stored_format == STATE_FORMAT and record.get("key") == key:
            return dict(record)
        self.set_aside(Path(path))
        return None

    def set_aside(self, path: Path) -> None:
        aside = self.root / "damaged" / f"{path.name}.{random_id(6)}"
        aside.parent.mkdir(exist_ok=True)
        try:
            path.replace(aside)
        except FileNotFoundError:  # another reader was quicker
            return
        print(f"Warning: {path} is damaged or not ours. It was moved to {aside}.", file=sys.stderr)

    def find(self, folder: str, key: str) -> Record | None:
        """The record, whether open or closed."""
        return self.load(folder, key) or self.load(CLOSED, key)

    def keys(self, folder: str) -> list[str]:
        try:
            names = os.listdir(os.path.join(self.root, folder))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def save(self, folder: str, record: Record) -> None:
        line = json.dumps({"format": STATE_FORMAT, **record}, ensure_ascii=False) + "\n"
        write_whole(self.path(folder, record["key"]), line.encode(errors="backslashreplace"))
        make_private(self.root)  # and with it the locks, and the names of files

    def drop(self, folder: str, key: str) -> None:
        self.path(folder, key).unlink(missing_ok=True)

    def close(self, folder: str, record: Record) -> None:
        self.save(CLOSED, record)
        self.drop(folder, record["key"])
        shard = self.path(CLOSED, record["key"]).parent
        for old in surplus_files(shard, FULL_SHARD, PRUNED_SHARD):
            self.upload_path(old.stem).unlink(missing_ok=True)
            old.unlink(missing_ok=True)


class UnwrittenStore(Store):
    """Reads the disk and changes nothing there, for --dry-run."""

    needs_lock = False

    def save(self, folder: str, record: Record) -> None: ...
    def drop(self, folder: str, key: str) -> None: ...
    def close(self, folder: str, record: Record) -> None: ...
    def set_aside(self, path: Path) -> None: ...


class MemoryStore(Store):
    """Touches no disk. `capacity` bounds a folder, which then forgets its oldest records."""

    needs_lock = False

    def __init__(self, capacity: dict[str, int] | None = None) -> None:
        super().__init__(Path())
        self._capacity = capacity or {}
        self._folders: defaultdict[str, dict[str, Record]] = defaultdict(dict)

    def set_aside(self, path: Path) -> None: ...

    def exists(self, folder: str, key: str) -> bool:
        return key in self._folders[folder]

    def load(self, folder: str, key: str) -> Record | None:
        return self._folders[folder].get(key)

    def keys(self, folder: str) -> list[str]:
        return list(self._folders[folder])

    def save(self, folder: str, record: Record) -> None:
        records = self._folders[folder]
        records[record["key"]] = record
        if len(records) > self._capacity.get(folder, len(records)):
            del records[next(iter(records))]

    def drop(self, folder: str, key: str) -> None:
        self._folders[folder].pop(key, None)

    def close(self, folder: str, record: Record) -> None:
        self.save(CLOSED, record)
        self.drop(folder, record["key"])
