"""Opens the mixture that a user names: a file, a run folder, or a run that nodes store."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lipnode.api import run_folder, runs, so_far
from lipnode.api.python_calls import PathLike, python_call
from lipnode.node.config import plugins as plugin_registry
from lipnode.node.errors import InputError
from lipnode.node.mixture import file
from lipnode.node.mixture.model import Mixture
from lipnode.node.option_sources import REACHING, configured
from lipnode.node.options import NodeOptions

logger = logging.getLogger(__name__)


def load(
    path: PathLike, plugins: Sequence[PathLike] = (), *, state_dir: PathLike | None = None
) -> Mixture:
    """Reads a mixture file, a run folder or a run's id, as a `torch.nn.Module`.

    A run that is still open gives its best mixture so far, from the node of `state_dir`.
    """
    with python_call():
        return open_mixture(path, asking_options(state_dir, plugins))


def asking_options(state_dir: PathLike | None, plugins: Sequence[PathLike]) -> NodeOptions:
    """The options of a call that may ask a node. Its plugins are put to use."""
    options = configured(
        only=(*REACHING, "plugin"), hosting=False, state_dir=state_dir, plugin=plugins
    )
    plugin_registry.use(options.plugin)
    return options


def open_mixture(wanted: PathLike, options: NodeOptions) -> Mixture:
    path = Path(wanted).expanduser()
    if path.name == run_folder.MIXTURE and not path.exists() and run_folder.owner_of(path.parent):
        path = path.parent
    if (path / run_folder.MIXTURE).exists() or not runs.is_folder_or_id(str(path)):
        mixture = file.load(path)
    else:
        mixture = _from_nodes(path, options)
    if missing := mixture.manifest.missing_data:
        logger.warning("%s is not whole: it lacks %.0f%% of the data's niches", path, 100 * missing)
    return mixture


def _from_nodes(wanted: Path, options: NodeOptions) -> Mixture:
    try:
        runs.reading(options, lambda source: runs.find(source, str(wanted)))
    except InputError as error:
        if (wanted / run_folder.SO_FAR).exists():
            return file.load(wanted / run_folder.SO_FAR)
        what = "has no mixture yet" if wanted.exists() else "is not a file"
        raise InputError(f"{wanted} {what}, and {error}") from error
    return runs.reading(options, lambda source: so_far.best_mixture(source, str(wanted)))
