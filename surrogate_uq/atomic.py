"""Replacing a file in one step, and holding a file against other processes."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE = 30.0  # seconds without a renewal; cluster file systems cache a file's state for a while


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary sibling of `path` to write. It becomes `path` only once it is whole on disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def lock(path: Path, wait: bool) -> AbstractContextManager[object]:
    """Hold `path` until the context ends, or this process dies. Without `wait`, TimeoutError.

    On a file system without locks, as some Lustre mounts are, it is a lease that its holder keeps
    renewing. Telling a dead holder on another host from a live one then takes `_LEASE` seconds.
    """
    from filelock import FileLock, SoftFileLease

    try:
        return FileLock(path, fallback_to_soft=False).acquire(timeout=-1 if wait else 0)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    lease = SoftFileLease(f"{path}.lease", lease_duration=_LEASE)
    return lease.acquire(timeout=-1 if wait else 1.5 * _LEASE)
