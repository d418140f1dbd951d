"""Reads data as a run would, without training."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lipnode.api.inspection import Inspection
from lipnode.api.meters import meter
from lipnode.api.python_calls import PathLike, as_data, python_call
from lipnode.node.config import loading
from lipnode.node.config.schema import DataSettings
from lipnode.node.data import pictures
from lipnode.node.data.packing import prepare
from lipnode.node.data.source import InMemory
from lipnode.node.data.sources import dataset_and_data
from lipnode.node.errors import InputError
from lipnode.node.store import outputs

_BLOCK_VALUES = 2**22


def inspect(
    data: object,
    labels: object = None,
    *,
    settings: Mapping[str, object] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> Inspection:
    """Says what a run would train on. It is `lipnode inspect DATA`.

    Args:
        data: A path or a dataset's name; or an array, a tensor, a torch Dataset or a data frame.
        labels: A class for each sample in memory, as numbers or names.
        settings: A run's settings, such as {"image_size": "96x64"}.
        out: A .png for a contact sheet, or a .npy for the packed samples.
        overwrite: Replace a file that is not an earlier, unchanged output.

    Raises:
        InputError: An argument, a setting or the data cannot be used.
    """
    with python_call():
        given = as_data(data, labels)
        if given is None:
            raise InputError("`data` must be a path, a dataset's name, or data in memory")
        if not isinstance(settings, Mapping | None):
            raise InputError('`settings` must be a dict, such as {"image_size": 128}')
        path = None if out is None else Path(out).expanduser()
        return inspect_data(given, settings or {}, path, overwrite)


def inspect_data(
    data: Path | InMemory, overrides: loading.Overrides, out: Path | None, overwrite: bool
) -> Inspection:
    """Packs the data, which a run then finds in the cache, and writes it to any `out`."""
    dataset, given = dataset_and_data(data)
    # Every setting of a run is taken, so that the same `--set` serves for `start`.
    config = loading.load_config(
        "images", {"dataset": dataset} | loading.parse_overrides(overrides)
    )
    settings = DataSettings(**{name: getattr(config, name) for name in DataSettings.model_fields})
    if out and not out.is_dir():
        outputs.check(out, overwrite)
    with meter("packing") as advance:
        inspection = Inspection(prepare(settings, given, advance))
    if out and out.suffix.lower() == ".png":
        outputs.write(out, pictures.to_png(inspection.picture()), overwrite)
    elif out:
        _write_samples(inspection, out, overwrite)
    return inspection


def _write_samples(inspection: Inspection, out: Path, overwrite: bool) -> None:
    from lipnode.node.mixture.model import NO_LABEL
    from lipnode.node.mixture.writing import Classes, write_samples

    stored, space = inspection.prepared.samples(), inspection.space
    known = inspection.prepared.labels()
    labels = np.full(len(stored), NO_LABEL) if known is None else known.astype(np.int64)
    step = max(1, _BLOCK_VALUES // space.size)
    parts = (slice(start, start + step) for start in range(0, len(stored), step))
    blocks = ((np.array(stored[part]), labels[part]) for part in parts)
    names = list(inspection.classes)
    write_samples(blocks, len(stored), space, out, overwrite, Classes(names, range(len(names))))
