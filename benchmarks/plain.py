"""The loop that people write: modules, two Adams, fp32, a fresh fake batch for each side, data
already in memory."""

import time

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from lipnode.node.gan.networks import build_discriminator, build_generator


def clock(device):
    """CPU seconds for a CPU, which other processes disturb less. Wall seconds for a GPU."""
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def seconds_per_step(config, dataset, device, steps):
    training, space = config.training, dataset.space
    generator = build_generator(config.network, space).to(device)
    discriminator = build_discriminator(config.network, space).to(device)
    optimisers = [
        torch.optim.Adam(net.parameters(), training.learning_rate, training.betas)
        for net in (generator, discriminator)
    ]
    data = dataset.batch(torch.arange(min(len(dataset), 20_000))).contiguous().to(device)
    ones, zeros = (
        torch.ones(training.batch_size, device=device),
        torch.zeros(training.batch_size, device=device),
    )

    def fake():
        return generator(torch.randn(training.batch_size, config.network.latent, device=device))

    warm_up = 2 * max(1, steps // 20)
    for step, rows in enumerate(
        torch.randint(len(data), (warm_up + steps, training.batch_size), device=device)
    ):
        if step == warm_up:
            started = clock(device)
        if step % training.discriminator_every == 0:
            optimisers[1].zero_grad()
            (
                bce(discriminator(data[rows]), ones) + bce(discriminator(fake().detach()), zeros)
            ).backward()
            optimisers[1].step()
        optimisers[0].zero_grad()
        bce(discriminator(fake()), ones).backward()
        optimisers[0].step()
    return (clock(device) - started) / steps
