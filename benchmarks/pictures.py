"""The quality of runs on real pictures, judged on DINOv2 features, which no run ever sees.

usage: python -m benchmarks.pictures train OUT --data DATA [--set KEY=VALUE]... [--device cuda]
       python -m benchmarks.pictures peer OUT --data DATA --set image_size=64 --seconds 480
       python -m benchmarks.pictures judge OUT... --data DATA --set image_size=64 [--set split=test]

`train` runs `lipnode start images`, and `peer` trains lightweight-gan, which needs a GPU, at its
command's defaults. Both leave 1,000 samples in OUT. `judge` may run later, on another machine.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from lipnode.node.config.loading import load_config
from lipnode.node.config.space import Space
from lipnode.node.data.dataset import Dataset, Scaling
from lipnode.node.data.packing import pack
from lipnode.node.scoring import foreign, neighbours
from lipnode.node.scoring.metrics import Reference
from lipnode.node.scoring.profile import Profile
from testbed.lab import Lab

# FD falls with the number of pictures, so figures compare only at these counts.
SAMPLES, REAL = 1000, 3670
JUDGED_SIDE = 112


def dataset_of(arguments):
    return Dataset.open(pack(load_config("images", arguments.set), arguments.data)[0])


def as_judged(pictures):
    """N×H×W×C bytes, at no more than the judge's own size, which keeps them small to carry."""
    if max(pictures.shape[1:3]) <= JUDGED_SIDE:
        return pictures
    size = (JUDGED_SIDE, JUDGED_SIDE)
    return np.stack([Image.fromarray(each).resize(size, Image.BICUBIC) for each in pictures])


def keep(out, samples):
    out.mkdir(parents=True, exist_ok=True)
    np.save(out / "samples.npy", as_judged(samples))
    rows = [np.hstack(row) for row in np.split(samples[:64], 8)]
    Image.fromarray(np.vstack(rows).squeeze()).save(out / "samples.jpg", quality=92)


def train(arguments):
    settings = [word for each in arguments.set for word in ("--set", each)]
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        node, started = lab.loner(), time.monotonic()
        words = ["images", "--data", arguments.data.absolute(), *settings]
        node.train(*words, seconds=86400, device=arguments.device, workers=arguments.workers)
        seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        stepping = sum(line["training_seconds"] for line in node.log)
        seen = sum(line["samples"] for line in node.log)
        print(f"{seen} pictures seen in {stepping:.0f} s of steps", end="; ")
        print(f"the command took {seconds:.0f} s, and {used.ru_utime + used.ru_stime:.0f} CPU s")
        node.run("sample", node.out, "-n", SAMPLES, "--out", "samples.npy")
        keep(arguments.out[0], np.load(node.home / "samples.npy"))


def peer(arguments):
    from lightweight_gan import Trainer

    dataset = dataset_of(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "pictures")).mkdir()
        for number, picture in enumerate(dataset.samples.numpy()):
            Image.fromarray(picture).save(folder / f"{number}.png", compress_level=1)
        trainer = Trainer(
            base_dir=scratch,
            image_size=dataset.space.shape[0],
            batch_size=10,
            gradient_accumulate_every=4,
            attn_res_layers=[32],
            disc_output_size=1,
            use_aim=False,
        )
        trainer.clear()
        trainer.set_data_src(folder)
        end = time.monotonic() + arguments.seconds
        while time.monotonic() < end:
            trainer.train()
        print(f"{trainer.steps} steps")
        # Its averaged generator only starts after 20,000 steps.
        generator = trainer.GAN.GE if trainer.steps > 25_000 else trainer.GAN.G
        latents = torch.randn(SAMPLES, trainer.latent_dim, device="cuda")
        with torch.no_grad():
            samples = trainer.generate_(generator.eval(), latents)
    keep(arguments.out[0], (255 * samples).round().byte().permute(0, 2, 3, 1).cpu().numpy())


def judge(arguments):
    dataset = dataset_of(arguments)
    real = as_judged(dataset.samples[dataset.some_rows(REAL)].numpy())
    space = Space(shape=real.shape[1:])
    scorer, scaling = foreign.dinov2_scorer(space), Scaling(space, torch.device("cpu"))

    def described(pictures):
        images = scaling.to_network(torch.from_numpy(pictures))
        features, logits = scorer(images)
        return features, Profile.of([(features, logits)]).unbiased(), neighbours.thumbnails(images)

    real_features, real_profile, real_thumbnails = described(real)
    print("| Samples | FD | Recall | Copies |\n|---|--:|--:|--:|")
    for out in arguments.out:
        features, profile, thumbnails = described(np.load(out / "samples.npy"))
        _, recall = neighbours.precision_and_recall(real_features[:SAMPLES], features)
        copies = neighbours.copies(thumbnails, [real_thumbnails])
        distance = Reference(real_profile).fid(profile)
        print(f"| {out.name} | {distance:.0f} | {recall:.2f} | {copies:.1%} |", flush=True)


if __name__ == "__main__":
    tasks = {"train": train, "peer": peer, "judge": judge}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("out", type=Path, nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seconds", type=float, default=480)
    parsed = parser.parse_args()
    tasks[parsed.task](parsed)
