"""Opens what a user names: a mixture, or the data and scorer to judge one by."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from lipnode.api.meters import meter
from lipnode.node.config import plugins as plugin_registry
from lipnode.node.config.schema import DataSettings
from lipnode.node.config.space import Space
from lipnode.node.data import synthetic
from lipnode.node.data.packing import cache_dir, pack
from lipnode.node.gan.recipe import choose_device
from lipnode.node.mixture import file
from lipnode.node.mixture.model import Mixture
from lipnode.node.scoring.judging import Judge

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


def load(path: PathLike, plugins: Sequence[PathLike] = ()) -> Mixture:
    """Read a mixture file or a run folder, as a `torch.nn.Module` with `sample(n, seed=...)`."""
    plugin_registry.use(map(Path, plugins))
    mixture = file.load(Path(path).expanduser())
    if missing := mixture.manifest.missing_data:
        logger.warning(
            "%s is not whole: it lacks the niches of %.0f%% of the data", path, 100 * missing
        )
    return mixture


def open_judge(
    data: PathLike, scorer: str, space: Space | None, split: str, device: str | None
) -> Judge:
    """`data` is a path or a dataset's name. Images are brought to the size of those that will be judged."""
    path = Path(data).expanduser()
    is_name = not path.exists() and (
        str(data) in (*synthetic.DRAWN, "mnist", "fashion-mnist", "cifar10")
        or str(data).startswith("torchvision:")
    )
    settings = DataSettings.model_validate(
        {"dataset": str(data) if is_name else "files", "split": split}
    )
    with meter("packing") as advance:
        packed, _ = pack(settings, None if is_name else path, advance, like=space)
    return Judge.of(packed, scorer, cache_dir(), choose_device(device))
