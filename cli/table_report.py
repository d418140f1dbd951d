"""What `evaluate` prints for a table's mixture."""

import json
from collections.abc import Mapping
from pathlib import Path

import click

from lipnode.api import evaluating_tables
from lipnode.cli import wording
from lipnode.node.mixture.model import Mixture
from lipnode.node.mixture.table_evaluation import TableEvaluation

_MOST_PAIRS = 10


def evaluate(
    mixtures: Mapping[str, Mixture],
    data: str | None,
    held_out: Path | None,
    n: int | None,
    seed: int,
    as_json: bool,
) -> bytes:
    """Prints each mixture's figures, and returns the PNG of real against made."""
    found = [evaluating_tables.measure(each, data, held_out, n, seed) for each in mixtures.values()]
    named = [(name, each.evaluation) for name, each in zip(mixtures, found, strict=True)]
    if as_json:
        click.echo("\n".join(json.dumps(evaluating_tables.as_row(*each)) for each in named))
    else:
        click.echo("\n\n".join(_report(*each) for each in named))
    return evaluating_tables.plot(found)


def _report(name: str, found: TableEvaluation) -> str:
    columns = [
        {
            "column": _printable(each.name),
            "kind": each.kind,
            "error": f"{each.error:.1%}",
            "missing": f"{each.real_missing:.1%}",
            "made missing": f"{each.made_missing:.1%}",
        }
        for each in found.columns
    ]
    pairs = [
        {"worst pairs": _printable(f"{each.first} × {each.second}"), "error": f"{each.error:.1%}"}
        for each in found.pairs[:_MOST_PAIRS]
    ]
    tables = [wording.table(rows) for rows in (columns, pairs) if rows]
    heading = f"{name}: {found.samples:,} samples against {found.rows:,} rows"
    return "\n\n".join([heading, *tables, "\n".join(_summary(found))])


def _summary(found: TableEvaluation) -> list[str]:
    lines = [f"mean error of columns: {found.column_error:.1%}"]
    if found.pair_error is not None:
        lines.append(f"mean error of all {len(found.pairs):,} pairs: {found.pair_error:.1%}")
    if found.detection_auc is not None:
        lines.append(f"telling real from made: AUC {found.detection_auc:.2f} (chance is 0.50)")
    copies = f"equal to a training row: {found.copies:.2%} of samples"
    if found.nearer_to_training is None:
        return [*lines, copies, "for closeness to the training rows, name others with --held-out"]
    return [
        *lines,
        f"{copies}, and {found.held_out_copies:.2%} of held-out rows",
        f"nearer to the training rows than to as many held-out rows: "
        f"{found.nearer_to_training:.1%} (chance is 50%)",
    ]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
