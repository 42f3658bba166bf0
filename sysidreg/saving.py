"""Writing a file so that a failure leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str], content: str) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` once it is whole. `content` names it in an error."""
    target = Path(path).expanduser().resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, f"Cannot save {content}: {error.strerror or error}", str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
