import gzip
import io
import pickle
import shutil
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from lipnode.node.config.schema import DataSettings
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.images import decoding
from lipnode.node.data.packing import pack
from lipnode.node.data.share import Share
from lipnode.node.errors import InputError

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 4, (24, 32, 32, 3), dtype=np.uint8) * 85
GREY = COLOUR[..., :1]
LABELS = np.arange(24, dtype=np.uint8) // 12


def packed(path, dataset="files", **settings):
    return Dataset.open(pack(DataSettings(dataset=dataset, **settings), path)[0])


def folder_of(folder, pictures, name="{}.png", change=lambda image: image, **options):
    for number, pixels in enumerate(pictures):
        path = folder / name.format(f"{number:03}")
        path.parent.mkdir(parents=True, exist_ok=True)
        change(Image.fromarray(pixels.squeeze())).save(path, **options)
    return folder


def rotated_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def padded(image):
    wide = Image.new(image.mode, (48, 32), "red")
    wide.paste(image, (8, 0))
    return wide


def white_as_transparent(image):
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(2)] = (9, 9, 9, 0)
    return Image.fromarray(pixels)


FORMS = {
    "upper case": (COLOUR, {"name": "{}.PNG"}),
    "nested": (COLOUR, {"name": "trip/day/{}.png"}),
    "misnamed": (COLOUR, {"name": "{}.jpg", "format": "PNG"}),
    "bmp": (COLOUR, {"name": "{}.bmp"}),
    "webp": (COLOUR, {"name": "{}.webp", "lossless": True}),
    "cmyk": (COLOUR, {"name": "{}.tif", "change": lambda image: image.convert("CMYK")}),
    "palette": (COLOUR, {"change": lambda image: image.quantize(64)}),
    "opaque alpha": (COLOUR, {"change": lambda image: image.convert("RGBA")}),
    "exif": (COLOUR, {"change": lambda image: image.rotate(90), "exif": rotated_exif()}),
    "tiff exif": (
        COLOUR,
        {"name": "{}.tif", "change": lambda image: image.rotate(90), "exif": rotated_exif()},
    ),
    "grey as colour": (GREY, {"change": lambda image: image.convert("RGB")}),
    "grey alpha": (GREY, {"change": lambda image: image.convert("LA")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_pictures_as_they_come_give_the_clean_result(tmp_path, form):
    expected, options = FORMS[form]
    dataset = packed(folder_of(tmp_path, expected, **options))
    assert np.array_equal(dataset.samples, expected)
    assert dataset.labels is None


@pytest.mark.parametrize(
    ("expected", "change", "settings"),
    [
        (COLOUR, white_as_transparent, {"transparency": "white"}),
        (COLOUR, padded, {"image_size": 32}),
        (GREY, lambda image: Image.fromarray(np.uint16(image) * 257), {"bit_depth": 8}),
        (GREY, lambda image: Image.fromarray(np.float32(image) / 255), {"bit_depth": 8}),
    ],
)
def test_settings_give_opaque_square_8_bit_pictures(tmp_path, expected, change, settings):
    dataset = packed(folder_of(tmp_path, expected, "{}.tif", change), **settings)
    assert np.array_equal(dataset.samples, expected)


def test_a_rotated_jpeg_comes_upright(tmp_path):
    ramp = np.broadcast_to(np.arange(0, 256, 8, dtype=np.uint8)[:, None, None], (2, 32, 32, 1))
    ramp = np.stack([ramp[0], ramp[1] // 2])
    folder_of(
        tmp_path, ramp, "{}.jpeg", lambda image: image.rotate(90), exif=rotated_exif(), quality=95
    )
    assert np.abs(packed(tmp_path).samples.numpy().astype(int) - ramp).max() < 4


def test_clutter_is_ignored_and_damage_is_named(tmp_path, caplog):
    folder_of(tmp_path, COLOUR)
    for clutter in ".ipynb_checkpoints/{}.png", "__MACOSX/{}.png", "runs/images/{}.png":
        folder_of(tmp_path, COLOUR[:1], clutter)
    for name in "._000.png", ".DS_Store", "notes.txt", "runs/images/run.yaml", "empty.jpg":
        (tmp_path / name).write_bytes(b"")
    (tmp_path / "cut.png").write_bytes((tmp_path / "000.png").read_bytes()[:300])
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "gone.png").symlink_to("nowhere")
    for _ in ("packed", "cached"):
        caplog.clear()
        assert np.array_equal(packed(tmp_path).samples, COLOUR)
        assert all(text in caplog.text for text in ("cut.png", "empty.jpg", "gone.png", "3 of 27"))


def test_colour_after_many_grey_pictures_and_in_parallel(tmp_path):
    pictures = [*np.tile(GREY, (22, 1, 1, 1)), COLOUR[0], GREY[1]]
    expected = np.stack([np.broadcast_to(picture, (32, 32, 3)) for picture in pictures])
    assert np.array_equal(packed(folder_of(tmp_path, pictures)).samples, expected)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_its_folder_and_subfolders_are_classes(tmp_path, kind):
    folder = tmp_path / "pets"
    folder_of(folder / "cat", COLOUR[:12])
    folder_of(folder / "dog", COLOUR[12:])
    (folder_of(folder / "runs/images", COLOUR[:1]) / "run.yaml").touch()
    archive = shutil.make_archive(tmp_path / "all", kind, tmp_path, "pets")
    settings = DataSettings(dataset="files")
    assert pack(settings, tmp_path / archive)[1] == pack(settings, folder)[1]
    assert np.array_equal(packed(folder).labels, LABELS)


def test_workers_reuse_their_buffers_without_mixing_pictures_up(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "usable_cores", lambda: 2)
    pictures = COLOUR[np.random.default_rng(1).integers(24, size=1000)]
    broken = [0, 127, 128, 900, 999]
    folder_of(tmp_path, pictures)
    for number in broken:
        (tmp_path / f"{number:03}.png").write_bytes(b"")
    assert np.array_equal(packed(tmp_path).samples, np.delete(pictures, broken, 0))


def test_a_changed_picture_is_packed_again(tmp_path):
    packed(folder_of(tmp_path, COLOUR))
    assert np.array_equal(packed(folder_of(tmp_path, COLOUR[::-1])).samples, COLOUR[::-1])


def test_an_archives_paths_never_escape_and_bombs_are_refused(tmp_path, caplog):
    picture = (folder_of(tmp_path / "source", COLOUR) / "000.png").read_bytes()
    with tarfile.open(tmp_path / "sly.tar", "w") as archive:
        archive.add(tmp_path / "source/002.png", "z.png")
        for name in "a.png", "b.png", f"{tmp_path}/escaped.png", "../escaped.png":
            info = tarfile.TarInfo(name)
            info.size = len(picture)
            archive.addfile(info, io.BytesIO(picture))
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "source/001.png")
        archive.addfile(link)
    assert np.array_equal(packed(tmp_path / "sly.tar").samples, COLOUR[[0, 0, 0, 2]])
    assert not list(tmp_path.parent.rglob("escaped.png"))

    with zipfile.ZipFile(
        tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("a.png", picture)
        archive.filelist[0].file_size = 2**31
    with pytest.raises(InputError, match="times its size"):
        packed(tmp_path / "bomb.zip")

    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + picture[24:29]
    (tmp_path / "source/huge.png").write_bytes(
        picture[:12] + header + struct.pack(">I", zlib.crc32(header)) + picture[33:]
    )
    assert len(packed(tmp_path / "source")) == 24
    assert "huge.png': it has over" in caplog.text


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (COLOUR, COLOUR),
        (np.moveaxis(COLOUR, 3, 1), COLOUR),
        (COLOUR / 255, COLOUR),
        (COLOUR / 127.5 - 1, COLOUR),
        (COLOUR.astype(np.int64), COLOUR),
        (np.asfortranarray(GREY[..., 0]), GREY),
    ],
)
def test_arrays_of_images(tmp_path, array, expected):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", x_train=array, y_train=np.eye(2)[LABELS], x_test=array[:3])
    assert np.array_equal(packed(tmp_path / "a.npy").samples, expected)
    assert np.array_equal(packed(tmp_path / "a.npz").labels, LABELS)
    assert packed(tmp_path / "a.npy", image_size=64).samples.shape[1:3] == (64, 64)


def write_idx(folder, name="{}-idx{}-ubyte", compress=bytes, split="train"):
    folder.mkdir(parents=True, exist_ok=True)
    for what, array in ("images", GREY[:, :28, :28, 0]), ("labels", LABELS):
        content = (
            bytes([0, 0, 8, array.ndim])
            + struct.pack(f">{array.ndim}I", *array.shape)
            + array.tobytes()
        )
        (folder / name.format(f"{split}-{what}", array.ndim)).write_bytes(compress(content))


@pytest.mark.parametrize(
    ("place", "name", "compress"),
    [
        (".", "{}-idx{}-ubyte", bytes),
        (".", "{}-idx{}-ubyte.gz", gzip.compress),
        (".", "{}-idx{}-ubyte.gz", bytes),
        (".", "{}.idx{}-ubyte", bytes),
        ("MNIST/raw", "{}-idx{}-ubyte", bytes),
    ],
)
def test_idx_files(tmp_path, place, name, compress):
    write_idx(tmp_path / place, name, compress)
    dataset = packed(tmp_path, "mnist")
    assert np.array_equal(dataset.samples, GREY[:, :28, :28])
    assert np.array_equal(dataset.labels, LABELS)


def test_any_torchvision_dataset_by_name(tmp_path):
    for split in "train", "t10k":
        write_idx(tmp_path / "KMNIST/raw", split=split)
    dataset = packed(tmp_path, "torchvision:KMNIST")
    assert np.array_equal(dataset.samples, GREY[:, :28, :28])
    assert np.array_equal(dataset.labels, LABELS)


def test_cifar10_in_both_its_formats_and_no_pickle_runs(tmp_path):
    rows = np.moveaxis(COLOUR, 3, 1).reshape(24, -1)
    for kind in "py", "bin":
        (folder := tmp_path / kind / f"cifar-10-batches-{kind}").mkdir(parents=True)
        if kind == "py":
            (folder / "data_batch_1").write_bytes(
                pickle.dumps({"data": rows, "labels": LABELS.tolist()}, 3)
            )
        else:
            np.c_[LABELS, rows].tofile(folder / "data_batch_1.bin")
        dataset = packed(tmp_path / kind, "cifar10")
        assert (
            np.array_equal(dataset.samples, COLOUR),
            np.array_equal(dataset.labels, LABELS),
        ) == (True, True)
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match=r"refers to builtins\.print"):
        packed(tmp_path, "cifar10")


def test_celeba_is_cropped_to_the_centre(tmp_path):
    face = np.zeros((2, 218, 178, 3), np.uint8)
    face[:, 16:202] = (200, 150, 100)
    face[1, 16:202] += 4
    folder_of(tmp_path / "celeba/img_align_celeba", face, "{}.jpg")
    (tmp_path / "celeba/list_attr_celeba.txt").write_text("2\n")
    samples = packed(tmp_path, "celeba", image_size=64).samples
    assert samples.shape == (2, 64, 64, 3)
    assert (samples.int() - torch.tensor([200, 150, 100])).abs().max() < 15


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.npy", b"\x93NUMPY", "cannot read"),
        ("a.zip", b"PK", "damaged"),
        ("a.docx", b"PK", "is not a folder"),
        ("train-images-idx3-ubyte", b"", "no train-labels"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        packed(tmp_path / name if "." in name else tmp_path)


@pytest.mark.parametrize("size", [1, 7, 70_000])
def test_a_share_is_read_an_epoch_at_a_time_from_any_position(size):
    share = Share(torch.arange(size) * 2, seed=1)
    stream = share.read(0, 3 * size)
    assert all(torch.equal(epoch.sort().values, share.rows) for epoch in stream.view(3, size))
    assert torch.equal(
        Share(share.rows, seed=1).read(size - 1, size + 1), stream[size - 1 : 2 * size]
    )
