import torch

from lipnode.node.config.schema import Network
from lipnode.node.config.space import Space
from lipnode.node.gan.density import Density
from lipnode.node.gan.networks import build_generator
from lipnode.node.mixture.manifest import Manifest, Member
from lipnode.node.mixture.model import Mixture

CLASSES = ("dark", "grey", "../light")


def density(shares, labels, clusters, code):
    count = len(shares)
    means, roots = torch.randn(count, code), torch.randn(count, code, code) / 2
    return Density(*map(torch.tensor, (shares, labels, clusters)), means, roots, len(CLASSES))


def classed_mixture():
    """Two generators of small pictures, each as bright as its class. The shares are 70, 25, 5."""
    torch.manual_seed(0)
    space = Space(shape=(8, 8, 1), classes=CLASSES)
    members = [
        Member(network=Network(width=4, latent=3, code=2, conditional=True), weight=0.75),
        Member(network=Network(width=4, latent=4, conditional=True), weight=0.25, truncation=0.5),
    ]
    generators = [build_generator(member.network, space) for member in members]
    for generator in generators:
        first, second, last = (each for each in generator if isinstance(each, torch.nn.Linear))
        first.weight.data[0] = 0
        first.weight.data[0, -3:] = torch.tensor([0, 1, 2]) / 3
        second.weight.data[0] = torch.eye(4)[0]
        last.weight.data[:, 0] = 1
        last.bias.data.fill_(-1)
    densities = [
        density([0.6, 1 / 3, 1 / 15], [0, 0, 2], [0, 1, 2], code=2),
        density([1.0], [1], [3], code=0),
    ]
    return Mixture(Manifest(space=space, members=members), generators, densities)


def brightness_class(pictures):
    return (torch.as_tensor(pictures).float().flatten(1).mean(1) / 256 * 3).long()
