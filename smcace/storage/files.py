"""Writing a file so that a failure leaves the old one as it was."""

import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from statsmodels.iolib.openfile import get_file_obj


def write_whole(target: Any, content: bytes) -> None:
    """Write to a path or an open file; a file at the path is replaced only by a complete one."""
    is_path = isinstance(target, str | os.PathLike)
    # A pipe or a device must be written to, not replaced.
    if not is_path or (os.path.exists(target) and not os.path.isfile(target)):
        with get_file_obj(target, "wb") as file:
            file.write(content)
        return
    path = Path(target).resolve()
    draft = path.with_name(f".smcace-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                # Opening it raises if it is write-protected, which a rename would ignore.
                path.open("ab").close()
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(target)) from error
    finally:
        draft.unlink(missing_ok=True)
