"""Model files: released ones open, damaged and foreign ones are named, and a failed save loses nothing."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from models.write import behaviour
from numpy.testing import assert_allclose, assert_array_equal

import sysidreg as sr
from sysidreg.models import storage
from sysidreg.models.storage import FORMAT_VERSION

RELEASED = sorted(Path(__file__).parent.glob("format-*/*.npz"))
MODEL = sr.firreg.from_coefficients([0, 0.5, 0.25], 0.1, offset=3.0)


@pytest.fixture
def saved(tmp_path):
    MODEL.save(path := tmp_path / "model.npz")
    return path


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    description = json.loads(arrays["description"].tobytes())
    change(description)
    np.savez(path, **arrays | {"description": np.frombuffer(json.dumps(description).encode(), np.uint8)})


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_opens_and_computes_the_same(path):
    if path.stem.startswith("deeprfir"):
        pytest.importorskip("torch")
    model = sr.load(path)
    assert (type(model).__name__, model.input_units) == (path.stem.split("-")[0], ("V",) * model.nu)
    assert_allclose(behaviour(model), np.load(path.with_suffix(".npy")), rtol=1e-5, atol=1e-6)


def test_the_present_format_has_its_files():
    assert f"format-{FORMAT_VERSION}" in {path.parent.name for path in RELEASED}


def test_a_truncated_file_is_named(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 97):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.npz is not a sysidreg model file, or it is damaged"):
            sr.load(saved)


def test_a_changed_byte_is_noticed_or_harmless(saved):
    whole, noticed = saved.read_bytes(), 0
    for position in range(0, len(whole), 7):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert_array_equal(sr.load(saved).taps, MODEL.taps)
        except ValueError as error:
            noticed += 1
            assert "damaged" in str(error)
    assert noticed > len(whole) / 14


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_text("u,y\n1,2\n"),
        lambda path: path.write_bytes(pickle.dumps(MODEL)),
        lambda path: np.savez(path, taps=np.ones(3)),
        lambda path: rewrite(path, lambda description: description["model"].update(model="Path")),
        lambda path: rewrite(path, lambda description: description["model"]["fields"].pop("taps")),
    ],
    ids=["text", "pickle", "other archive", "unknown kind", "missing field"],
)
def test_a_foreign_file_is_named(saved, write):
    write(saved)
    with pytest.raises(ValueError, match="not a sysidreg model file"):
        sr.load(saved)


def edits(value, arrays):
    """Give wrong versions of a field as the file holds it, each with the arrays to go with it."""
    if isinstance(value, dict) and "array" in value:
        array = arrays[value["array"]]
        yield from ((value, {value["array"]: wrong}) for wrong in (array[None], array.astype(str)))
    elif isinstance(value, list) and value:
        yield from (([wrong, *value[1:]], changed) for wrong, changed in edits(value[0], arrays))
    elif type(value) is int:
        yield from ((wrong, {}) for wrong in (10**12, 1e12, -1))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_edited_fields_are_refused_on_loading(path, tmp_path):
    with np.load(path) as archive:
        arrays = dict(archive)
    fields = json.loads(arrays["description"].tobytes())["model"]["fields"]
    for name in fields.keys() - {"_curves"}:
        for wrong, changed in [("text", {}), *edits(fields[name], arrays)]:
            np.savez(edited := tmp_path / "edited.npz", **arrays | changed)
            rewrite(edited, lambda description, new={name: wrong}: description["model"]["fields"].update(new))
            with pytest.raises(ValueError, match="damaged"):
                sr.load(edited)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": np.zeros(2)}, r"drift has the shape \(2,\), where the others call for \(1\)"),
        ({"taps": np.full((1, 1, 3), np.nan)}, "taps"),
        ({"integrators": 21}, "integrators"),
        ({"lead": 3}, "lead"),
        ({"Ts": -1.0}, "Ts"),
    ],
)
def test_a_field_that_does_not_fit_is_named(saved, changes, message):
    MODEL._replace(**changes).save(saved)
    with pytest.raises(ValueError, match=message):
        sr.load(saved)


def test_arrays_that_claim_more_memory_than_the_file_has(saved, monkeypatch):
    with zipfile.ZipFile(saved) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            archive.writestr(name, content.replace(b"(1, 1, 3), }" + b" " * 11, b"(1, 1, 300000000000), }"))
    with pytest.raises(ValueError, match="shorter than its shape"):
        sr.load(saved)
    monkeypatch.setattr(storage, "_MOST_GROWTH", 10)
    with pytest.raises(ValueError, match="unpacks"):
        sr.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, lambda description: description.update(version=99))
    with pytest.raises(ValueError, match=r"format version 99.*Upgrade"):
        sr.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="Cannot save the model: No space left"):
        MODEL.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
