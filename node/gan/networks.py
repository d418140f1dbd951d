"""The networks that a run can name: the built-in ones, and then those of plugins."""

from torch import nn

from lipnode.node.config import plugins
from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.errors import InputError
from lipnode.node.gan.architecture import NetworkKind
from lipnode.node.gan.convolutional import Convolutional
from lipnode.node.gan.layers import Autoencoder, Critic
from lipnode.node.gan.perceptron import Perceptron
from lipnode.node.gan.projected import Projected
from lipnode.node.gan.tabular import Tabular

NETWORKS: dict[str, NetworkKind] = {
    "perceptron": Perceptron(),
    "dcgan": Convolutional(residual=False),
    "residual": Convolutional(residual=True),
    "projected": Projected(),
    "tabular": Tabular(),
}


def find_kind(name: str) -> NetworkKind:
    kind = NETWORKS.get(name) or plugins.find("network.kind", name).value
    if not isinstance(kind, NetworkKind):
        raise InputError(f"the plugin's network {name} must be a lipnode.Architecture")
    return kind


def kind_for(space: Space) -> str:
    """What `network.kind: auto` means for this data."""
    if space.table:
        return "tabular"
    if not space.is_image or space.size <= 28 * 28:
        return "perceptron"
    return "projected"


def build_generator(network: Network, space: Space) -> nn.Module:
    return find_kind(network.kind).build_generator(network, space)


def build_discriminator(network: Network, space: Space, autoencoder: bool = False) -> nn.Module:
    critic = find_kind(network.kind).build_discriminator(network, space)
    if not autoencoder:
        return critic
    if not isinstance(critic, Critic):
        raise InputError(
            "the loss began turns the discriminator into an autoencoder, which it can do for "
            "network.kind perceptron, dcgan and residual"
        )
    encoder = nn.Sequential(critic.body, nn.Linear(critic.head.in_features, network.latent))
    decoder = build_generator(network.model_copy(update={"batch_norm": False}), space)
    return Autoencoder(encoder, decoder)
