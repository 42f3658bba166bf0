"""The command ``sysidreg``: from a file to a model and a report."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..checks import held_warnings
from ..data.record import iddata, merge
from .candidates import python_call
from .identify import identify

_READING = (
    "inputs",
    "outputs",
    "time",
    "Ts",
    "past",
    "missing",
    "time_unit",
    "date_format",
    "sheet",
    "decimal",
    "encoding",
)
_SEARCH = ("max_time", "holdout", "nonlinear", "n_jobs")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. A fault in the files or the options ends it with a message and the status 1."""
    options = vars(_parser().parse_args(arguments))
    try:
        _run(options)
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"sysidreg: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sysidreg",
        description="Estimate dynamic models from a measured record, rank them on held-out samples, and write the "
        "best one with an HTML report.",
        epilog="Example: sysidreg rig.csv --input heater --output temperature",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="delimited text, .xlsx or .mat; one for each experiment"
    )
    add = parser.add_argument_group("reading").add_argument
    column: dict[str, Any] = {"type": _name_or_position, "metavar": "NAME"}
    add(
        "-u",
        "--input",
        dest="inputs",
        action="append",
        help="a column's name, or its position from 0; repeat for more",
        **column,
    )
    add("-y", "--output", dest="outputs", action="append", help="likewise", **column)
    add("--time", help="the column of times or dates, if its name does not show it", **column)
    add("--Ts", type=float, metavar="SECONDS", help="the sample time, if the file has no times")
    add("--past", type=float, nargs="+", metavar="LEVEL", help="the level at which each input rested before the record")
    add("--missing", choices=("raise", "fill"), help="whether missing values are an error (default) or are filled")
    add("--time-unit", metavar="UNIT", help="of the time column, such as ms")
    add("--date-format", metavar="FORMAT", help="of the dates, as for strptime")
    add("--sheet", help="of a workbook", **column)
    add("--decimal", metavar="MARK", help="the decimal mark")
    add("--encoding", help="of a text file")
    add = parser.add_argument_group("estimating").add_argument
    add("--max-time", type=float, metavar="SECONDS", help="for estimating and ranking (default: 60)")
    add("--holdout", type=float, metavar="SHARE", help="of the samples, to rank on (default: 0.3)")
    add("--validation", metavar="FILE", help="rank on this file instead")
    add(
        "--nonlinear",
        action=argparse.BooleanOptionalAction,
        help="try nonlinear models (default: if the data show a need)",
    )
    add("--jobs", dest="n_jobs", type=int, metavar="N", help="processes, or -1 for all cores (default: 1)")
    add = parser.add_argument_group("writing").add_argument
    add("--model", type=Path, metavar="PATH", help="default: FILE's stem and -model.npz, in the current folder")
    add("--report", type=Path, metavar="PATH", help="default: FILE's stem and -report.html")
    return parser


def _name_or_position(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _run(options: dict[str, Any]) -> None:
    files, second = options["files"], options.get("validation")
    stem = Path(files[0]).stem
    model, report = options.get("model", Path(f"{stem}-model.npz")), options.get("report", Path(f"{stem}-report.html"))
    _require_writable([model, report], [Path(name) for name in (*files, second) if name])
    reading, search = ({name: options[name] for name in names if name in options} for names in (_READING, _SEARCH))

    with held_warnings() as notes:
        data = merge(*(iddata.read(name, **reading) for name in files))
        validation = iddata.read(second, **reading) if second else None
    print(data, end="\n\n", flush=True)
    with held_warnings():
        result = identify(data, validation=validation, **search)
    print(result, result.best, sep="\n\n", end="\n\n", flush=True)
    for message in (*notes, *result.warnings):
        print(f"Warning: {message}", file=sys.stderr)

    def read(name: str) -> str:
        return python_call("sr.iddata.read", repr(name), reading)

    code = f"data = {read(files[0])}" if len(files) == 1 else f"data = sr.merge({', '.join(map(read, files))})"
    code += f"\nvalidation = {read(second)}" if second else ""
    result.best.save(model)
    report.write_text(result._page(", ".join(Path(name).name for name in files), code, notes), encoding="utf-8")
    print(f"Wrote {model}, for sysidreg.load, and {report}.")


def _require_writable(targets: list[Path], sources: list[Path]) -> None:
    """Refuse before the work is done what would fail after it, or destroy a record."""
    taken = {path.resolve() for path in sources}
    for path in targets:
        if path.resolve() in taken:
            raise ValueError(f"Writing {path} would overwrite another of the files. Choose another name.")
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}. Name a file in a folder that exists.")
        taken.add(path.resolve())
