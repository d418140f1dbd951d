"""Decides what kind of values each column holds, from a sample of its text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from lipnode.node.config.table import (
    FALSE_WORDS,
    KINDS,
    MAX_CATEGORIES,
    NUMERIC_KINDS,
    PRIVATE_KINDS,
    TIME_KINDS,
    TRUE_WORDS,
    Kind,
    Spelling,
)
from lipnode.node.data.tables import spelling as spell
from lipnode.node.data.tables.reading import Cells, Sheet
from lipnode.node.errors import InputError

# With this share of numbers or times, a column's other cells are mistakes and not categories.
_MOSTLY = 0.8
# Codes such as 1, 2, 3+ are categories, unless there are more numbers among them than this.
_MOST_CODES = 10
_PRIVATE_NAME = re.compile(
    r"(^| )(id|ids|uuid|guid|identifier|(sur|user|first|last|full|nick)?name|e ?mail|(tele)?phone"
    r"|address|ssn|mrn|iban|passport)( (no|nr|number|\d))?$|^(id|name) "
    r"|(account|serial|card|record|patient|customer|subject|licen[cs]e) (no|nr|number)$"
)
_PERSON_NAME = re.compile(
    r"patient|customer|client|subject|participant|person|employee|student|author|owner|user"
    r"|doctor|physician|contact|driver|manager|operator"
)
_INDEX_NAME = re.compile(r"index|level 0|row( ?(names?|number|no))?|n[or]|")
_CONTACT = r"^[^@\s]+@[^@\s]+\.\w+$|^https?://|^\d+(\.\d+){3}$|^\+?[\d ().-]{9,}$|^[\da-f-]{24,}$"
_CODE = r"^\pL{0,8}[-_ ]?\d{3,}$"
_FULL_NAME = r"^\p{Lu}[\pL.'-]*,?( \p{Lu}[\pL.'-]*){1,3}$"


class Reading(NamedTuple):
    """How one of a sheet's columns is read."""

    place: int
    name: str
    kind: Kind
    spelling: Spelling
    # Why it is private, if the config did not say so.
    reason: str = ""
    is_chosen: bool = False


def column_names(sheet: Sheet) -> list[str]:
    """A distinct name for each column, or "" for one that the header leaves without."""
    if not sheet.header:
        return [f"x{place}" for place in range(sheet.width)]
    names: dict[str, None] = {}
    result = []
    for text in sheet.header:
        name = unique = "" if re.fullmatch(r"Unnamed: \d+", text) else text
        copies = 1
        while name and unique in names:
            copies += 1
            unique = f"{name} ({copies})"
        names[unique] = None
        result.append(unique)
    return result


def find_readings(
    sheet: Sheet, sample: Cells, chosen: Mapping[str, str], decimal_mark: str, plain: bool = False
) -> list[Reading]:
    """The columns to learn. The rest are named in `sheet.left_out`. `plain` takes only numbers."""
    names = column_names(sheet)
    if unknown := sorted(set(chosen) - set(names)):
        raise InputError(
            f"columns: {sheet.title} has no column {unknown[0]}; it has {', '.join(names[:50])}"
        )
    figures = [_present(texts, spell.MISSING_NUMBERS) for texts in sample.columns]
    numbers = _number_spellings(sheet, sample, figures, decimal_mark)
    readings = []
    for place, (name, texts) in enumerate(zip(names, sample.columns, strict=True)):
        evidence = _Evidence(name, texts, figures[place], numbers[place])
        choice = chosen.get(name)
        if why := _why_left_out(evidence, choice, plain):
            if name or len(evidence.words):
                sheet.left_out[f"the column {name or place + 1}"] = why
            continue
        kind: Kind
        if plain:
            kind, spelling, reason = "number", evidence.number or Spelling(), ""
        elif choice:
            kind, spelling, reason = *_as_chosen(sheet, evidence, choice), ""
        else:
            kind, spelling, reason = _inferred(sheet, evidence)
        markers = texts.filter(spell.is_among(texts, missing_markers(kind)))
        spelling = spelling.model_copy(update={"missing": _commonest(markers)})
        readings.append(Reading(place, name, kind, spelling, reason, bool(choice)))
    if not readings:
        raise InputError(f"{sheet.title} holds no usable samples: it has no column to learn")
    return readings


def missing_markers(kind: Kind) -> frozenset[str]:
    return spell.MISSING_NUMBERS if kind in NUMERIC_KINDS + TIME_KINDS else spell.MISSING_WORDS


class _Evidence(NamedTuple):
    name: str
    texts: Any
    # The texts that are there if the column holds numbers or times.
    figures: Any
    # How they are spelled, if they are mostly numbers.
    number: Spelling | None

    @property
    def words(self) -> Any:
        """The texts that are there if the column holds words."""
        return _present(self.texts, spell.MISSING_WORDS)

    @property
    def plain_name(self) -> str:
        """In lower case with spaces, from PatientID or patient_id."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _present(texts: Any, markers: frozenset[str]) -> Any:
    return texts.filter(~spell.is_among(texts, markers))


def _commonest(texts: Any) -> str:
    counts = pc.value_counts(texts)
    return str(counts[int(np.argmax(counts.field("counts")))]["values"]) if len(counts) else ""


def _share(texts: Any, pattern: str) -> float:
    return float(np.mean(np.asarray(pc.match_substring_regex(texts, pattern)))) if len(texts) else 0


def _number_spellings(
    sheet: Sheet, sample: Cells, figures: Sequence[Any], decimal_mark: str
) -> list[Spelling | None]:
    """Each column's spelling, if it mostly holds numbers. 1,234 is read as the others suggest."""
    marks: Sequence[spell.Mark] = {"point": ["."], "comma": [","]}.get(decimal_mark, [".", ","])  # type: ignore[assignment]
    options = [_best_spellings(texts, marks) for texts in figures]
    proven = {each[0].decimal_mark for each in options if len(each) == 1 and _has_marks(each[0])}
    proven |= {
        each[0].decimal_mark
        for each, texts in zip(options, figures, strict=True)
        if len(each) == 1 and _share(texts, re.escape(each[0].decimal_mark))
    }
    spellings: list[Spelling | None] = []
    for each, texts, cells in zip(options, figures, sample.columns, strict=True):
        if len(each) < 2:
            spellings.append(each[0] if each else None)
        elif len(proven) == 1:
            spellings.append(each[proven == {","}])
        elif _share(texts, ",") or (sheet.delimiter == ";" and _share(texts, r"\.")):
            row = int(np.argmax(pc.match_substring_regex(cells, r"\d[.,]\d")))
            raise InputError(
                f"{sheet.place(sample.lines[row])}: {cells[row]} is ambiguous; "
                "say which mark starts the decimals with --set decimal_mark=point or comma"
            )
        else:
            spellings.append(each[0])
    return spellings


def _has_marks(spelling: Spelling) -> bool:
    return spelling.thousands_mark in (".", ",")


def _best_spellings(texts: Any, marks: Sequence[spell.Mark]) -> list[Spelling]:
    """The spellings under which the most texts are numbers, if at least half are."""
    if _share(texts, r"\d") < 0.5:
        return []
    spellings = [spell.number_spelling(texts, mark) for mark in marks]
    shares = [np.isfinite(spell.read_numbers(texts, each)).mean() for each in spellings]
    return [
        each for each, share in zip(spellings, shares, strict=True) if share >= max(0.5, *shares)
    ]


def _why_left_out(column: _Evidence, choice: str | None, plain: bool) -> str | None:
    if choice == "drop":
        return "the config drops it"
    if not column.name:
        return "it has no name, like a row index"
    if not len(column.words):
        return "it is empty"
    if plain and column.number is None:
        return "it holds no numbers, and only network.kind=tabular learns other columns"
    if choice is None and column.number and _INDEX_NAME.fullmatch(column.plain_name):
        values = spell.read_numbers(column.figures, column.number)
        if len(values) > 2 and (values % 1 == 0).all() and (np.diff(values) > 0).all():
            return "it is a row index"
    return None


def _as_chosen(sheet: Sheet, column: _Evidence, choice: str) -> tuple[Kind, Spelling]:
    if choice not in KINDS:
        spelling = spell.time_spelling(column.figures, choice)
        return _time_kind(spelling), spelling
    kind: Kind = choice
    found: Spelling | None = Spelling()
    if kind in NUMERIC_KINDS:
        found = column.number or spell.number_spelling(column.figures, ".")
    elif kind in TIME_KINDS:
        found = _time_spelling(sheet, column, least_share=0.01)
    elif kind == "boolean" and not _is_boolean(column.words, ("1", "0")):
        found = None
    if found is None:
        raise InputError(
            f"columns: {column.name} of {sheet.title} holds no values of the kind {kind}; "
            "choose another, or give a time's format, such as '%d/%m/%Y'"
        )
    return kind, found


def _inferred(sheet: Sheet, column: _Evidence) -> tuple[Kind, Spelling, str]:
    if _PRIVATE_NAME.search(column.plain_name) and not _is_measurement(column):
        return "identifier", Spelling(), "its name says so"
    could_be_time = column.number is None or _share(column.figures, r"^(19|20)\d{6}$") == 1
    if could_be_time and (
        spelling := _time_spelling(sheet, column, 1 if column.number else _MOSTLY)
    ):
        return _time_kind(spelling), spelling, ""
    if column.number and not _share(column.figures, r"^0\d+$"):
        values = spell.read_numbers(column.figures, column.number)
        numbers = values[np.isfinite(values)]
        has_many = len(np.unique(numbers)) > _MOST_CODES and len(numbers) >= _MOSTLY * len(values)
        if len(numbers) == len(values) or has_many:
            if (numbers % 1).any():
                return "number", column.number, ""
            if _are_serial_numbers(column, numbers):
                return "identifier", Spelling(), "its numbers look like serial numbers"
            return "integer", column.number, ""
    if _is_boolean(column.words):
        return "boolean", Spelling(), ""
    kind, reason = _kind_of_words(column)
    assert kind in PRIVATE_KINDS or not reason
    return kind, Spelling(), reason


def _is_measurement(column: _Evidence) -> bool:
    """Whether it holds flags or fractions, as `has_email` and a transistor's current `Id` do."""
    if column.number and (spell.read_numbers(column.figures, column.number) % 1 > 0).any():
        return True
    return _is_boolean(column.words, ("1", "0"))


def _is_boolean(words: Any, more: tuple[str, str] = ("true", "false")) -> bool:
    seen = set(pc.unique(pc.ascii_lower(words))[:3].to_pylist())
    pairs = [*zip(TRUE_WORDS, FALSE_WORDS, strict=True), more]
    # A lone F is more likely a sex or a grade.
    return any(seen == set(pair) for pair in pairs) or seen in ({"true"}, {"false"})


def _are_serial_numbers(column: _Evidence, numbers: spell.Values) -> bool:
    distinct = len(np.unique(numbers))
    if _PERSON_NAME.fullmatch(column.plain_name):
        return distinct > 2
    lengths = set(pc.unique(pc.binary_length(column.figures)).to_pylist())
    is_unix_time = bool(lengths & {10, 13, 16, 19}) and _share(column.figures, "^1") == 1
    is_uniform = len(lengths) == 1 and min(lengths) >= 9 and _share(column.figures, r"^\d+$") == 1
    return is_uniform and distinct == len(numbers) >= 20 and not is_unix_time


def _kind_of_words(column: _Evidence) -> tuple[Kind, str]:
    words = column.words
    distinct = pc.unique(words)
    counts = np.asarray(pc.value_counts(words).field("counts"))
    is_prose = _share(distinct, r"(\S+\s+){4}") > 0.5
    private: Kind = "text" if is_prose else "identifier"
    if len(distinct) > MAX_CATEGORIES:
        return private, f"it has over {MAX_CATEGORIES:,} different values"
    if 2 * len(distinct) > len(words) or 3 * (counts == 1).sum() > len(words):
        return private, "many of its values occur only once"
    if _share(distinct, _CONTACT) > 0.5:
        return "identifier", "it looks like addresses, telephone numbers or keys"
    if _PERSON_NAME.fullmatch(column.plain_name):
        return "identifier", "its name says so"
    if len(distinct) > 2 * _MOST_CODES:
        if is_prose:
            return "text", "it holds sentences"
        if _share(distinct, _CODE) > _MOSTLY or _share(distinct, _FULL_NAME) > _MOSTLY:
            return "identifier", "it looks like names or serial numbers"
    return "category", ""


def _time_kind(spelling: Spelling) -> Kind:
    if spell.is_time_of_day(spelling):
        return "time"
    return "datetime" if re.search("%[HI]", spelling.format) else "date"


def _time_spelling(sheet: Sheet, column: _Evidence, least_share: float) -> Spelling | None:
    distinct = pc.unique(column.figures)
    if not (spellings := spell.time_spellings(distinct)):
        return None
    # Evenly spread, since the first rows of a sorted table may all be early in a month.
    distinct = distinct.take(np.arange(0, len(distinct), -(-len(distinct) // 2000)))
    times = [spell.read_times(distinct, each) for each in spellings]
    shares = [np.isfinite(each).mean() for each in times]
    best = int(np.argmax(shares))
    if shares[best] < least_share:
        return None
    for other, values, share in zip(spellings, times, shares, strict=True):
        differs = np.abs(values - times[best]) > 0
        if share == shares[best] and differs.any():
            raise InputError(
                f"{sheet.title}, column {column.name}: {distinct[int(differs.argmax())]} is "
                f"ambiguous; give its format with --set columns.{column.name}=FORMAT, which may "
                f"be {other.format} or {spellings[best].format}"
            )
    return spellings[best]
