"""Says how a table was understood, for `inspect` and for the start of a run."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lipnode.node.config.table import PRIVATE_KINDS, Column, Table
from lipnode.node.data.source import Remarks
from lipnode.node.data.tables import cells
from lipnode.node.data.tables.codec import Values
from lipnode.node.data.tables.kinds import Reading
from lipnode.node.data.tables.reading import Sheet

_MOST_NAMED = 10
_MOST_LABELS = 4
_NOTABLE_SHARE = 0.02


def describe(table: Table, readings: Sequence[Reading], remarks: Remarks) -> None:
    counts = Counter(column.kind for column in table.columns)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    remarks.facts.append(("columns", f"{len(table.columns)}: {kinds}"))
    remarks.sections["Columns"] = [["column", "kind", "missing", "values"]] + [
        [column.name, column.kind, f"{column.missing_share:.1%}", _values(column)]
        for column in table.columns
    ]
    names = table.names
    orders = [
        f"{names[each.lower]} {'<' if each.gap else '≤'} {names[each.upper]}"
        for each in table.orders
    ]
    if orders:
        remarks.sections["Orders that samples keep"] = [["order"], *([each] for each in orders)]
    remarks.details["orders"] = list(orders)
    remarks.details["columns"] = [
        {"name": c.name, "kind": c.kind, "missing": c.missing_share, "values": _values(c)}
        for c in table.columns
    ]
    remarks.warnings += [
        f"samples will have made-up values for {each.name}, since {each.reason}; "
        f"to learn its values, use --set columns.{each.name}=category"
        for each in [reading for reading in readings if reading.reason][:_MOST_NAMED]
    ]


def name_left_out(sheet: Sheet, remarks: Remarks) -> None:
    remarks.left_out += sheet.left_out.items()
    remarks.warnings += [
        f"{sheet.title}: leaving out {what}: {why}"
        for what, why in list(sheet.left_out.items())[:_MOST_NAMED]
    ]


def name_unlearnable(table: Table, values: Values, remarks: Remarks) -> None:
    """Warns of the columns in which many values lie outside a codec that was fitted elsewhere."""
    for column, own in zip(table.columns, values.T, strict=True):
        is_outside = np.isinf(own) | (np.isnan(own) & (None not in column.levels))
        if column.is_ordered:
            is_outside |= (own < column.low) | (own > column.high)
        if is_outside.mean() > _NOTABLE_SHARE:
            remarks.warnings.append(
                f"{is_outside.mean():.0%} of {column.name} is outside what the mixture can make "
                f"({_values(column)}); only a run without --from learns such values"
            )


def _values(column: Column) -> str:
    if column.kind in PRIVATE_KINDS:
        return "made up"
    if column.is_ordered:
        return " to ".join(cells.written(column, np.array([column.low, column.high])))
    more = len(column.labels) - _MOST_LABELS
    return ", ".join(column.labels[:_MOST_LABELS]) + (f" and {more} more" if more > 0 else "")
