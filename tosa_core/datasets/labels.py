"""Reads labels from `.npy`, text and CSV files, and turns the names of classes into numbers."""

from __future__ import annotations

import collections
import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tosa_core.arrays.array_files import read_npy
from tosa_core.errors import FormatError, InputError
from tosa_core.graph.dtypes import Array
from tosa_core.graph.text import some_of

Row = list[str]
_LABEL_HEADING = re.compile(
    r"((true|gt)[ _]?)?(labels?|class|target|category|y|ground[ _]?truth)([ _]?(id|index|idx))?"
)
_KEY_HEADING = re.compile(r"id|index|idx|sample|(image|img|file)[ _]?(id|name|path)?|path")
_INDEX_HEADINGS = ("", "id", "index", "idx", "sample")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


class Labels(NamedTuple):
    values: Array  # a row for each sample
    sorted_classes: int = 0  # how many classes there are, if only the order of their names gave them numbers


def read_labels(path: Path, count: int, files: Sequence[str] | None, classes: Path | None) -> Labels:
    """The labels of `count` samples. `files` are their paths, if they are in a folder."""
    if path.suffix.lower() == ".npy":
        values = read_npy(path)
        labels = numbered(values.tolist(), classes) if values.dtype.kind == "U" and values.ndim == 1 else Labels(values)
    else:
        cells = _label_cells(path, count, files)
        if all(len(row) == 1 for row in cells):
            labels = numbered([row[0] for row in cells], classes)
        else:
            labels = Labels(np.array(cells, np.float64))
    if labels.values.shape[:1] != (count,):
        raise InputError(f"there are {count} samples, but the labels have shape {list(labels.values.shape)}")
    return labels


def numbered(names: Sequence[str], classes: Path | None) -> Labels:
    """`classes` is a file with a name on each line. Without it, names are in sorted order, as in training tools."""
    if "" in names:
        raise InputError(f"the label of sample {names.index('') + 1} of {len(names)} is empty")
    distinct = sorted(set(names))
    numbers = _class_numbers(classes) if classes else {}
    if all(_folded(name) in numbers for name in distinct):
        return Labels(np.array([numbers[_folded(name)] for name in names]))
    words = [name for name in distinct if not _NUMBER.fullmatch(name)]
    if not words:
        return Labels(np.array(names, np.float64))
    if classes:
        raise InputError(f"{str(classes)!r} does not list {some_of([n for n in words if _folded(n) not in numbers])}")
    if len(words) < len(distinct):
        raise InputError(f"the labels must be all class numbers or all names, but {some_of(words)} is among them")
    numbers = {name: number for number, name in enumerate(distinct)}
    return Labels(np.array([numbers[name] for name in names]), len(distinct))


def _class_numbers(path: Path) -> dict[str, int]:
    """A line may start with an identifier, as in ImageNet's "n01440764 tench", and either part names the class."""
    lines = [_folded(line) for line in _text(path).rstrip().splitlines()]
    parts = [(part, number) for number, line in enumerate(lines) for part in line.split(maxsplit=1)]
    whole = [(line, number) for number, line in enumerate(lines)]
    numbers: dict[str, int] = {}
    for pairs in parts, whole:
        counts = collections.Counter(name for name, _ in pairs)
        numbers |= {name: number for name, number in pairs if counts[name] == 1 and name}
    return numbers


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise FormatError(f"cannot read {str(path)!r}: {error.strerror}") from error
    except UnicodeError as error:
        raise FormatError(f"cannot read {str(path)!r}: save it as UTF-8 text ({error})") from error


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def _folded(name: str) -> str:
    return _plain(name).casefold()


def _rows(path: Path) -> list[Row]:
    """Without empty rows, empty columns and comments."""
    lines = [line for line in _text(path).splitlines() if line.strip() and not line.startswith("#")]
    delimiter = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    if 2 * sum(delimiter in line for line in lines) > len(lines):
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise FormatError(f"cannot read {str(path)!r} as CSV: {error}") from error
    else:
        rows = [_split_at_spaces(line.strip()) for line in lines]
    rows = [row for row in ([_plain(cell) for cell in row] for row in rows) if any(row)]
    used = sorted({place for row in rows for place, cell in enumerate(row) if cell})
    return [[row[place] if place < len(row) else "" for place in used] for row in rows]


def _split_at_spaces(line: str) -> Row:
    """The names of files and of classes may hold spaces themselves."""
    if all(map(_NUMBER.fullmatch, words := line.split())):
        return words
    named = re.fullmatch(r"(.+\.(?:png|jpe?g|np[yz]))\s+(.+)", line, re.IGNORECASE)
    if named := named or re.fullmatch(r"(.+?)\s+(\d+)", line):
        return list(named.groups())
    return words if len(words) == 2 and _LABEL_HEADING.fullmatch(words[1].lower()) else [line.strip('"')]


def _label_cells(path: Path, count: int, files: Sequence[str] | None) -> list[Row]:
    rows, where = _rows(path), repr(str(path))
    if len(rows) == 1 and len(rows[0]) == count > 1:
        rows = [[cell] for cell in rows[0]]
    heading, rows = _heading(rows, count)
    columns = list(range(len(rows[0]) if rows else 0))
    key, places = _key_column(rows, heading, count, files)
    named = [place for place, cell in enumerate(heading) if _LABEL_HEADING.fullmatch(cell) and place != key]
    if places is not None:
        rows = _in_order(rows, places, files or [str(index) for index in range(count)], where)
    elif len(rows) != count:
        raise InputError(f"there are {count} samples, but {where} has {len(rows)} labels")
    columns = named or [place for place in columns if place != key and any(row[place] for row in rows)]
    columns = [place for place in columns if not (heading and _KEY_HEADING.fullmatch(heading[place]))]
    numeric = [place for place in columns if all(_NUMBER.fullmatch(row[place]) for row in rows)]
    if files and places is None and any(re.search(r"\.(png|jpe?g|np[yz])$", cell, re.I) for cell in rows[0]):
        raise InputError(f"{where} names files, such as in {rows[0]}, that are not among the samples")
    if len(numeric) == 1:  # the others are names, of files or of classes
        columns = numeric
    is_one_hot = not named and columns == numeric and all(0 <= float(row[at]) <= 1 for row in rows for at in columns)
    if not columns or (len(columns) > 1 and not is_one_hot):
        raise InputError(f"it is not clear which column of {where} holds the labels. Give that one the heading 'label'")
    return [[row[place] for place in columns] for row in rows]


def _heading(rows: list[Row], count: int) -> tuple[Row, list[Row]]:
    """The names of the columns, if there are any, and the rows under them. A title may stand above."""
    for place, row in enumerate(rows[:10]):
        if any(map(_NUMBER.fullmatch, row)):  # but pandas numbers the columns that have no name
            is_numbering = [cell for cell in row if cell] == list(map(str, range(sum(map(bool, row)))))
            if place == 0 and is_numbering and len(rows) == count + 1 and not row[0]:
                return ["", *row[1:]], rows[1:]
            return ([cell.lower() for cell in rows[place - 1]] if place else []), rows[place:]
        could_be_heading = len(rows) != count or (place == 0 and len(row) > 1)
        if could_be_heading and any(_LABEL_HEADING.fullmatch(cell.lower()) for cell in row):
            return [cell.lower() for cell in row], rows[place + 1 :]
    return [], rows


def _key_column(
    rows: list[Row], heading: Row, count: int, files: Sequence[str] | None
) -> tuple[int | None, list[int | None] | None]:
    """The column that says which sample a row is for, and that sample's place for each row."""
    if not rows or len(rows[0]) < 2:
        return None, None
    known: dict[str, int | None] = {}
    for place, file in enumerate(map(_plain, files or ())):
        base = file.rpartition("/")[2]
        for form in {file, file.rpartition(".")[0], base, base.rpartition(".")[0]}:
            known[form] = None if form in known else place

    def sample_of(cell: str) -> int | None:
        parts = re.split(r"[/\\]", cell)
        return next((known[end] for at in range(len(parts)) if (end := "/".join(parts[at:])) in known), None)

    columns = [at for at in range(len(rows[0])) if not (heading and _LABEL_HEADING.fullmatch(heading[at]))]
    matches = {at: [sample_of(row[at]) for row in rows] for at in columns if known}
    best = max(matches, key=lambda at: len(set(matches[at]) - {None}), default=None)
    if best is not None and 2 * len(set(matches[best]) - {None}) > min(count, len(rows)):
        return best, matches[best]
    if all(row[0].isdecimal() for row in rows) and (heading[0] in _INDEX_HEADINGS if heading else count > 2):
        indices = [int(row[0]) for row in rows]
        if (first := min(indices)) < 2 and sorted(indices) == list(range(first, first + count)):
            return 0, [index - first for index in indices]
    return None, None


def _in_order(rows: list[Row], places: list[int | None], samples: Sequence[str], where: str) -> list[Row]:
    """Rows for other samples are passed over, since one file of labels often serves several data sets."""
    found: dict[int, Row] = {}
    for row, place in zip(rows, places, strict=True):
        if place is not None and found.setdefault(place, row) != row:
            raise InputError(f"{where} labels {samples[place]!r} twice: {found[place]} and {row}")
    if missing := [name for place, name in enumerate(samples) if place not in found]:
        raise InputError(f"{where} has no label for {some_of(missing)}")
    return [found[place] for place in range(len(samples))]
