"""Hands runs to a daemon from this process, without the checks that `lipnode submit` makes."""

from lipnode.api import client as clients
from lipnode.api.submitting import PreparedRun, Wish
from lipnode.node.options import NodeOptions


def submit_unchecked(node, arguments):
    """`arguments` are a preset and its `--set` options. Returns the run's id."""
    wish = Wish(arguments[0], overrides=tuple(arguments[2::2]))
    client = clients.local(NodeOptions(state_dir=node.state))
    return PreparedRun.of(wish, wish.config(), client, check=False).submit(client).id


def status_of(node, run_id):
    """None while the node has not heard of the run."""
    return clients.local(NodeOptions(state_dir=node.state)).status(run_id)["run"]
