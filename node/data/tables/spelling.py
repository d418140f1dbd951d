"""Numbers and times as people write them: finding a column's spelling, reading and writing it."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lipnode.node.config.table import Column, Spelling

# All in lower case. Among words, "none" and "-" are answers like any other.
MISSING_WORDS = frozenset(("", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "<na>", "\\n"))
MISSING_NUMBERS = MISSING_WORDS | {
    *("-", "--", "–", "—", ".", "..", "none", "missing", "unknown", "n.a.", "nd", "n.d."),  # noqa: RUF001
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}
LARGEST_NUMBER = 1e30

_THOUSANDS_MARKS = " '’\xa0\u202f"  # noqa: RUF001
_CURRENCY = "[$€£¥₹]"
_AFFIXES = re.compile(rf"[-+−(]?({_CURRENCY}\s?)?.*?(\s?(?:%|{_CURRENCY}))?\)?")
_ZONE = r"(?:Z|[-+]\d\d:?\d\d)$"
_ISO_DATE = "%Y-%m-%d"
# pandas guesses every other format from an example.
_UNGUESSED_FORMATS = (
    *("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%d-%b-%y"),
    *(
        day + clock
        for day in ("%d.%m.%y", "%d/%m/%y", "%m/%d/%y")
        for clock in ("", " %H:%M", " %H:%M:%S")
    ),
)

Values = NDArray[np.float64]
Mark = Literal[".", ","]


def is_among(texts: Any, words: Iterable[str]) -> NDArray[np.bool_]:
    """Which texts are one of these words, in any case."""
    return np.asarray(pc.is_in(pc.ascii_lower(texts), pa.array(sorted(words), pa.string())))


def number_spelling(texts: Any, mark: Mark) -> Spelling:
    """How these texts are spelled, supposing that they are numbers with this decimal mark."""
    affixes = [_AFFIXES.fullmatch(text) for text in texts[:50].to_pylist()]
    prefix, suffix = (next((m[n] for m in affixes if m and m[n]), "") for n in (1, 2))
    spelling = Spelling(decimal_mark=mark, prefix=prefix, suffix=suffix)
    bare = _bare(texts, spelling)
    marks = ("," if mark == "." else ".") + _THOUSANDS_MARKS
    grouped = bare.filter(pc.match_substring_regex(bare, rf"^[-+]?\d{{1,3}}[{marks}]\d{{3}}"))
    thousands = grouped[0].as_py().lstrip("+-0123456789")[0] if len(grouped) else ""
    point = np.asarray(pc.find_substring(bare, mark))
    written = np.where(point < 0, 0, np.asarray(pc.binary_length(bare)) - point - 1)
    has_exponents = pc.any(pc.match_substring(bare, "e", ignore_case=True)).as_py()
    padding = 0 if has_exponents else int(written.min(initial=30))
    return spelling.model_copy(update={"thousands_mark": thousands, "padding": padding})


def read_numbers(texts: Any, spelling: Spelling) -> Values:
    """NaN for each text that is not a number in this spelling."""
    mark, other = re.escape(spelling.decimal_mark), "," if spelling.decimal_mark == "." else "."
    marks = f"[{other}{_THOUSANDS_MARKS}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({marks}\d{{2,3}})*{marks}\d{{3}})"
    pattern = rf"^[-+]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$"
    bare = _bare(texts, spelling)
    bare = pc.if_else(pc.match_substring_regex(bare, pattern), bare, "nan")
    if pc.any(pc.match_substring_regex(bare, marks)).as_py():
        bare = pc.replace_substring_regex(bare, marks, "")
    if spelling.decimal_mark == ",":
        bare = pc.replace_substring(bare, ",", ".")
    values = np.asarray(bare.cast(pa.float64()))
    return np.where(np.abs(values) < LARGEST_NUMBER, values, np.nan)


def _bare(texts: Any, spelling: Spelling) -> Any:
    """Without currency or percent signs, and with a plain minus for a negative number."""
    for affix in filter(None, (spelling.prefix, spelling.suffix)):
        texts = pc.replace_substring(texts, affix, "")
    if pc.any(pc.match_substring_regex(texts, "^[−(]")).as_py():
        return pc.replace_substring_regex(texts, r"^−(.*)$|^\((.*)\)$", r"-\1\2")
    return texts


def write_numbers(values: Values, column: Column) -> list[str]:
    spelling = column.spelling
    if column.decimals is None:
        texts = [repr(value) for value in values.tolist()]
    else:
        decimals = max(column.decimals, spelling.padding)
        style = f"{',' if spelling.thousands_mark else ''}.{decimals}f"
        texts = [format(value + 0.0, style) for value in values.tolist()]
        if spare := decimals - spelling.padding:
            texts = [(text[:-spare] + text[-spare:].rstrip("0")).rstrip(".") for text in texts]
    if spelling.thousands_mark or spelling.decimal_mark != ".":
        marks = str.maketrans({",": spelling.thousands_mark, ".": spelling.decimal_mark})
        texts = [text.translate(marks) for text in texts]
    if spelling.prefix or spelling.suffix:
        before = spelling.prefix
        texts = [
            f"{before}{text}{spelling.suffix}".replace(f"{before}-", f"-{before}") for text in texts
        ]
    return texts


def time_spellings(texts: Any) -> list[Spelling]:
    """The spellings that the first few of these texts could have as dates or times."""
    from pandas.tseries.api import guess_datetime_format

    examples = [
        text for text in texts[:20].to_pylist() if re.search(r"\d", text) and len(text) < 40
    ]
    if not examples:
        return []
    with warnings.catch_warnings(action="ignore"):  # That the day does not come first.
        guesses = [
            guess_datetime_format(text, dayfirst=day_first)
            for text in sorted(examples, key=len, reverse=True)
            for day_first in (False, True)
        ]
    formats = dict.fromkeys([*filter(_is_calendar_format, guesses), *_UNGUESSED_FORMATS])
    spellings = [time_spelling(texts, each) for each in formats]
    return [each for each in spellings if np.isfinite(read_times(pa.array(examples), each)).any()]


def _is_calendar_format(guess: str | None) -> bool:
    """Whether it has a year and a month, in an order that somebody uses."""
    if guess is None or "%Y" not in guess or not re.search("%[mbB]", guess):
        return False
    return not re.match(r"%Y.?%d|%m\.%d", guess)


def time_spelling(texts: Any, time_format: str) -> Spelling:
    """Times keep their offset from UTC if all have the same, and are otherwise moved to UTC."""
    if not time_format.endswith("%z"):
        return Spelling(format=time_format)
    zones = pc.unique(pc.extract_regex(texts, f"(?P<zone>{_ZONE})").drop_null().field("zone"))
    zone = zones[0].as_py() if len(zones) == 1 else "+00:00"
    return Spelling(format=time_format.removesuffix("%z"), zone=zone)


def zone_seconds(zone: str) -> int:
    """How far ahead of UTC an offset such as +05:30 is."""
    digits = re.sub(r"\D", "", zone) or "0000"
    return (-1 if zone.startswith("-") else 1) * (3600 * int(digits[:2]) + 60 * int(digits[2:]))


def is_time_of_day(spelling: Spelling) -> bool:
    return not re.search("%[Yy]", spelling.format)


def read_times(texts: Any, spelling: Spelling) -> Values:
    """Seconds on the column's clock since 1970, or since midnight. NaN for each other text."""
    import pandas as pd

    time_format = spelling.format + ("%z" if spelling.zone else "")
    if time_format.startswith(_ISO_DATE) and "%p" not in time_format:
        # Midnight and whole seconds are often written shorter than the other times.
        time_format = "ISO8601"
        texts = pc.if_else(pc.match_substring_regex(texts, r"^\d{4}-\d\d?-\d"), texts, "")
    times = pd.to_datetime(texts.to_pandas(), format=time_format, errors="coerce", utc=True)
    since = times.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")
    seconds: Values = since / np.timedelta64(1, "s") + zone_seconds(spelling.zone)
    return (seconds % 86400).round(6) if is_time_of_day(spelling) else seconds


def as_datetimes(values: Values) -> NDArray[np.datetime64]:
    with np.errstate(invalid="ignore"):
        return np.round(values * 1e6).astype("datetime64[us]")


def write_times(values: Values, column: Column) -> list[str]:
    import pandas as pd

    time_format, zone = column.spelling.format, column.spelling.zone
    texts = pd.DatetimeIndex(as_datetimes(values)).strftime(time_format).tolist()
    spare = 6 - max(1, column.decimals or 0) if time_format.endswith("%f") else 0
    return [text[: len(text) - max(0, spare)] + zone for text in texts]
