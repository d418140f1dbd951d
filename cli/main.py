"""The `lipnode` command. Results go to standard output, and everything else to standard error."""

import errno
import logging
import os
import sys

import click

from lipnode import __version__
from lipnode.cli import (
    admin_commands,
    cluster_commands,
    mixture_commands,
    result_commands,
    run_commands,
)
from lipnode.cli.assemble_command import assemble
from lipnode.cli.inspect_command import inspect
from lipnode.node.errors import InputError, NodeError
from lipnode.node.threads import share_cores

# These are no fault of the path that the user named.
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


@click.group(
    commands=[
        *run_commands.COMMANDS,
        *cluster_commands.COMMANDS,
        *result_commands.COMMANDS,
        *mixture_commands.COMMANDS,
        *admin_commands.COMMANDS,
        assemble,
        inspect,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, prog_name="lipnode")
def lipnode() -> None:
    """Train a grid of coevolving GANs on the machines you have. Try: lipnode start demo"""


class _StandardError(logging.Handler):
    """Looks the stream up at each line, so that a live view can put the line above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    share_cores()
    # numpy meets only small matrices here, and starting its threads takes longer than any of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s", handlers=[_StandardError()], level=logging.ERROR)
    logging.getLogger("lipnode").setLevel(
        logging.DEBUG if os.environ.get("LIPNODE_DEBUG") else logging.INFO
    )
    try:
        lipnode(prog_name="lipnode")
    except (InputError, NodeError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        click.echo(
            f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}",
            err=True,
        )
        is_input = error.filename and error.errno not in _MACHINE_FAULTS
        sys.exit(2 if is_input else 1)
