"""A mixture as modules that can be traced with a free batch size, and that draw no random numbers.

All chance comes in as standard normal `noise`. Its first column picks a generator and one component
of its density, and the rest are the latent and then the code.
"""

import copy

import torch
from torch import Tensor, nn

from lipnode.node.data.dataset import Scaling
from lipnode.node.gan.architecture import condition_length
from lipnode.node.mixture.model import Mixture
from lipnode.node.mixture.table_program import TableDecoder

# A tracer must know that no generator gets an empty batch, or one of a single row.
_PADDING = 2


class Chooser(nn.Module):
    """From noise and labels to each sample's generator, that generator's input, and its label.

    A label of −1 asks for any class. Without classes, every label is 0.
    """

    # For each component, in order of label: its member, its number there, its label, and the
    # share of the mixture up to its end.
    members: Tensor
    numbers: Tensor
    labels: Tensor
    ends: Tensor
    # For any class and then for each: its first and last component, and the shares that it spans.
    spans: Tensor
    ranges: Tensor

    def __init__(self, mixture: Mixture) -> None:
        super().__init__()
        space, members = mixture.manifest.space, mixture.manifest.members
        self._members = members
        self._densities = mixture.densities
        self._traced_densities = nn.ModuleList(filter(None, mixture.densities))
        networks = [member.network for member in members]
        self.noise_width = 1 + max(each.latent + (each.code or 0) for each in networks)
        self.widths = [each.latent + condition_length(each, space) for each in networks]

        rows = []
        for index, (member, density) in enumerate(zip(members, mixture.densities, strict=True)):
            parts = (density.shares / density.shares.sum()).tolist() if density else [1.0]
            for number, share in enumerate(parts):
                label = int(density.labels[number]) if density and mixture.classes else 0
                rows.append((label, index, number, member.weight * share))
        labels, indexes, numbers, shares = zip(*sorted(rows), strict=True)
        edges = torch.tensor([0, *shares], dtype=torch.float64).cumsum(0).float()
        self.register_buffer("labels", torch.tensor(labels))
        self.register_buffer("members", torch.tensor(indexes))
        self.register_buffer("numbers", torch.tensor(numbers))
        self.register_buffer("ends", edges[1:].clone())
        spans = [(0, len(rows) - 1)]
        for label in range(max(1, len(mixture.classes))):
            own = (self.labels == label).nonzero()[:, 0].tolist()
            spans.append((own[0], own[-1]) if own else spans[0])
        self.register_buffer("spans", torch.tensor(spans))
        self.register_buffer("ranges", edges[self.spans + torch.tensor([0, 1])])

    def forward(self, noise: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        span, (low, high) = self.spans[labels + 1], self.ranges[labels + 1].unbind(1)
        uniform = (1 + torch.erf(noise[:, 0] * 0.5**0.5)) / 2
        passed = (low + uniform * (high - low))[:, None] >= self.ends
        component = torch.minimum(torch.maximum(passed.long().sum(1), span[:, 0]), span[:, 1])
        members, numbers = self.members[component], self.numbers[component]
        inputs = noise.new_zeros(noise.shape[0], max(self.widths))
        for index, (member, density) in enumerate(zip(self._members, self._densities, strict=True)):
            is_own, latent = members == index, member.network.latent
            scaled = member.truncation * noise[:, 1 : 1 + latent + (member.network.code or 0)]
            own = scaled[:, :latent]
            if density:
                own = torch.cat([own, density(numbers * is_own, scaled[:, latent:])], 1)
            own = nn.functional.pad(own, (0, max(self.widths) - self.widths[index]))
            inputs = torch.where(is_own[:, None], own, inputs)
        return members, inputs, self.labels[component]


class Decoder(nn.Module):
    """From what generators put out to what `Mixture.sample` returns."""

    def __init__(self, mixture: Mixture) -> None:
        super().__init__()
        space = mixture.manifest.space
        self._scaling = Scaling(space, torch.device("cpu"))
        self.table = TableDecoder(space.table) if space.table else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        decoded: Tensor = self.table(self._scaling.to_stored(values))
        return decoded


class Sampler(nn.Module):
    """The whole mixture: `(noise)` to samples or, with classes, `(noise, labels)` to both."""

    def __init__(self, mixture: Mixture) -> None:
        super().__init__()
        self.chooser = Chooser(mixture)
        self.generators = nn.ModuleList(map(plain, mixture.generators))
        self.decoder = Decoder(mixture)
        self._shape = mixture.manifest.space.network_shape

    def forward(
        self, noise: Tensor, labels: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        anything = noise.new_full((noise.shape[0],), -1, dtype=torch.long)
        members, inputs, drawn = self.chooser(noise, anything if labels is None else labels)
        parts, rows = [], []
        for index, generator in enumerate(self.generators):
            rows.append((members == index).nonzero()[:, 0])
            padded = torch.cat([rows[-1].new_zeros(_PADDING), rows[-1]])
            parts.append(generator(inputs[padded, : self.chooser.widths[index]])[_PADDING:])
        values = noise.new_zeros(noise.shape[0], *self._shape)
        samples: Tensor = self.decoder(values.index_put((torch.cat(rows),), torch.cat(parts)))
        return samples if labels is None else (samples, drawn)


def plain(generator: nn.Module) -> nn.Module:
    """A copy in the usual memory format, which every runtime takes."""
    return copy.deepcopy(generator).to(memory_format=torch.contiguous_format)
