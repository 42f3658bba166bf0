"""The model file: a NumPy archive of arrays and one JSON description. See docs/file-format.md."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..checks import Array
from ..frozen import Frozen
from ..saving import replacing
from .report import Report

FORMAT_VERSION = 1

# Model classes by name. A file can build these and nothing else.
KINDS: dict[str, type["Storable"]] = {}
# zipfile raises RuntimeError where a damaged header reads as encrypted, or as an unknown compression.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError)


class Storable(Frozen):
    """An object that a model file can hold. Each class lists the attributes that it adds in `_fields`."""

    # Changing these changes the file format.
    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("sysidreg."):
            KINDS[cls.__name__] = cls

    @classmethod
    def _saved_fields(cls) -> list[str]:
        return [name for base in reversed(cls.__mro__) for name in vars(base).get("_fields", ())]


def save(model: Storable, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`. An existing file is replaced only once the new one is whole."""
    arrays: dict[str, Any] = {}
    description = {"format": "sysidreg", "version": FORMAT_VERSION, "model": _encode(model, arrays)}
    text = np.frombuffer(json.dumps(description).encode(), np.uint8)
    with replacing(path, "the model") as file:
        np.savez(file, description=text, **arrays)


def load(path: str | os.PathLike[str], *, module: Any = None) -> Any:
    """Read a model that `Model.save` wrote. Loading never runs code from the file.

    A `deeprfir` that was trained with your own torch module is saved as its weights alone. Pass a `module` of the
    same structure to hold them; it is copied, not changed.
    """
    model = _read(path)
    if hasattr(model, "_with_module"):
        return model._with_module(module)
    if module is not None:
        raise ValueError(f"{path} holds a {type(model).__name__}, which takes no torch module. Leave module out.")
    return model


def _read(path: str | os.PathLike[str]) -> Storable:
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                description = json.loads(archive["description"].tobytes())
                if description["version"] <= FORMAT_VERSION:
                    return _decode_model(description["model"], archive)
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a sysidreg model file, or it is damaged ({error}).") from error
    raise ValueError(
        f"{path} has format version {description['version']}, and this sysidreg reads up to "
        f"{FORMAT_VERSION}. Upgrade sysidreg."
    )


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_encode(entry, arrays) for entry in value]
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, Report):
        return {"report": {name: _encode(entry, arrays) for name, entry in value.items()}}
    for kind in type(value).__mro__:
        if KINDS.get(kind.__name__) is kind:
            fields = {name: _encode(getattr(value, name), arrays) for name in value._saved_fields()}
            return {"model": kind.__name__, "fields": fields}
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, arrays: Any) -> Any:
    match value:
        case list():
            return tuple(_decode(entry, arrays) for entry in value)
        case {"model": _}:
            return _decode_model(value, arrays)
        case {"array": name}:
            return arrays[name]
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"report": dict(entries)}:
            return Report({name: _decode(entry, arrays) for name, entry in entries.items()})
        case dict():
            raise ValueError(f"unknown entry with the keys {list(value)}")
    return value


def _decode_model(entry: dict[str, Any], arrays: Any) -> Storable:
    kind = KINDS[entry["model"]]
    return kind._from_fields(**{name: _decode(entry["fields"][name], arrays) for name in kind._saved_fields()})
