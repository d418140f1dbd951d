"""Pictures as labs save them: their values, channels, shapes and formats, and writing them back."""

import subprocess
import sys
import tracemalloc

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps
from pydantic import ValidationError

from lipnode.node.config.image_settings import Size
from lipnode.node.config.schema import DataSettings
from lipnode.node.data import pictures
from lipnode.node.data.dataset import Dataset
from lipnode.node.data.images import decoding, formats
from lipnode.node.data.images.framing import automatic_size
from lipnode.node.data.source import InMemory
from lipnode.node.errors import InputError
from lipnode.node.mixture.model import NO_LABEL
from lipnode.node.mixture.writing import write_samples
from tests.inputs.pictures import (
    adobe_rgb_profile,
    adobe_to_srgb,
    greys,
    read,
    save,
    spots,
    value_range,
)

SPOTS = spots(20)
GREYS = greys(20)
TWELVE_BITS = (SPOTS * 4095).astype(np.uint16)
COLOURS = np.stack([greys(20, seed) for seed in range(3)], axis=3)
BANDS = np.stack([spots(20, seed=band) * 100 * 3**band for band in range(5)], 3).astype(np.uint16)
SHAPES = np.stack([np.full_like(GREYS, 255)] * 3 + [(GREYS > 128) * np.uint8(255)], axis=3)


def tiffs(folder, arrays, **options):
    folder.mkdir(exist_ok=True)
    for number, values in enumerate(arrays):
        tifffile.imwrite(folder / f"{number:03}.tif", values, **options)
    return folder


def seen_by_networks(inspection):
    return Dataset.open(inspection.prepared.path).batch(torch.arange(inspection.count)).numpy()


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("uint16", 0, 4095),
        (">u2", 30_000, 31_000),
        ("int16", -1000, 3000),
        ("int32", 10**5, 10**6),
        ("float32", 1e-9, 4e-9),
        ("float64", -300, 50),
    ],
)
def test_any_depth_sign_or_scale_has_one_range_and_keeps_its_units(tmp_path, dtype, low, high):
    # The pictures differ in brightness, which stretching each alone would hide.
    fractions = SPOTS * np.linspace(0.3, 1, 20)[:, None, None]
    fractions = (fractions - fractions.min()) / np.ptp(fractions)
    values = (low + fractions * (high - low)).astype(dtype)
    np.save(tmp_path / "all.npy", values)
    for data in tiffs(tmp_path / "files", values, compression="lzw"), tmp_path / "all.npy":
        found = read(data)
        assert np.allclose(found.samples()[..., 0], values, rtol=1e-6, atol=0)
        assert np.abs(seen_by_networks(found)[:, 0] - (2 * fractions - 1)).max() < 0.005


@pytest.mark.parametrize("size", ["auto", 24])
def test_hot_pixels_a_saturated_frame_and_gaps_do_not_set_the_range(tmp_path, size):
    values = TWELVE_BITS.astype(np.float32)
    values[:, 3, 5] = 65535
    values[7] = 60_000
    values[9, :4] = np.nan
    found = read(tiffs(tmp_path, values), image_size=size)
    (low,), (high,) = value_range(found)
    assert (found.count, low) == (20, 0)
    assert 4000 < high <= 4095
    assert found.to_dict()["clipped"] >= 1
    assert np.abs(seen_by_networks(found)).max() == 1


def test_sparse_signal_and_a_long_tail_are_not_outliers():
    rng = np.random.default_rng(0)
    values = rng.integers(90, 110, (100, 32, 32)).astype(np.uint16)
    values[:, 8:10, 8:10] = np.geomspace(200, 20_000, 100)[:, None, None]
    assert value_range(read(InMemory(values))) == ([90], [20_000])


def test_masks_of_0_and_1_are_not_black(tmp_path):
    found = read(save(tmp_path, (GREYS > 128).astype(np.uint8)))
    assert np.array_equal(seen_by_networks(found)[:, 0], np.where(GREYS > 128, 1, -1))


def test_a_geotiffs_missing_data_is_not_a_value(tmp_path):
    heights = (200 + SPOTS * 800).astype(np.int16)
    heights[:, :8] = -9999
    (low,), (high,) = value_range(
        read(tiffs(tmp_path, heights, extratags=[(42113, 2, 0, "-9999")]))
    )
    assert 200 <= low < high <= 1000


def test_a_few_pictures_of_another_depth_join_the_others(tmp_path):
    save(tmp_path, GREYS[:17])
    found = read(save(tmp_path, GREYS[17:] * np.uint16(257), "z{}.png"))
    assert np.array_equal(found.samples()[..., 0], GREYS)
    assert "3 were uint16" in found.summary()


def test_a_chosen_range_is_kept_for_data_that_is_compared(tmp_path):
    window = read(tiffs(tmp_path, TWELVE_BITS), value_range=(1000, 1500))
    expected = (TWELVE_BITS.clip(1000, 1500) - 1250.0) / 250
    assert np.allclose(seen_by_networks(window)[:, 0], expected)
    assert read(tmp_path, like=window.space).space == window.space


def test_other_data_takes_a_mixtures_form_unless_its_range_is_another():
    space = read(InMemory(TWELVE_BITS), image_size="24x16").space
    assert read(InMemory(TWELVE_BITS // 5 * 4), like=space).space == space
    assert read(InMemory(GREYS), like=space).space == space
    assert value_range(read(InMemory(TWELVE_BITS * 10), like=space))[1][0] > 40_000
    colour = read(InMemory(SHAPES * [1, 1, 0, 1]), transparency="keep").space
    assert read(InMemory(GREYS), like=colour).space == colour


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        (np.zeros((4, 32, 32), np.uint8), "all its 4 pictures are blank"),
        (np.full((4, 32, 32), 7.5), "all its 4 pictures are blank"),
        (GREYS[[0, 0, 0]], "all its 3 samples are the same"),
        (np.ones((5, 2)), "all its 5 samples are the same"),
        (np.zeros((4, 17, 32, 32)), "at most 16 channels"),
    ],
)
def test_data_that_cannot_be_learned_is_refused(values, complaint):
    with pytest.raises(InputError, match=complaint):
        read(InMemory(values))


@pytest.mark.parametrize("name", ["{}.png", "{}.tif", "{}.webp"])
def test_white_shapes_on_transparency_survive(tmp_path, name):
    found = read(save(tmp_path, SHAPES, name, lossless=True))
    assert (found.space.shape, found.space.opacity) == ((32, 32, 2), True)
    seen = seen_by_networks(found)
    assert np.array_equal(seen[:, 0], np.where(GREYS > 128, 1, 0))
    assert np.array_equal(seen[:, 1], np.where(GREYS > 128, 1, -1))


def test_hidden_colour_does_not_bleed_into_what_is_seen(tmp_path):
    pixels = np.where(SHAPES[..., 3:] > 0, (0, 0, 200, 255), (255, 0, 0, 0))
    for depth, factor in (np.uint8, 1), (np.uint16, 257):
        folder = tiffs(tmp_path / str(factor), (pixels * factor).astype(depth), photometric="rgb")
        assert read(folder, image_size=16).samples()[..., 0].max() == 0


def test_one_transparent_picture_among_many_is_laid_on_white(tmp_path):
    save(save(tmp_path, greys(60)), SHAPES[:1], "logo{}.png")
    found = read(tmp_path)
    assert (found.space.shape[2], found.samples()[-1].min()) == (1, 255)
    assert "1 had transparency" in found.summary()
    assert read(tmp_path, transparency="keep").space.opacity


def test_a_fourth_band_is_not_opacity(tmp_path):
    values = np.random.default_rng(0).integers(40, 80, (20, 32, 32, 4), np.uint8)
    np.save(tmp_path / "four.npy", values)
    unmarked = tiffs(tmp_path / "a", values, photometric="rgb", extrasamples=["unspecified"])
    marked = tiffs(tmp_path / "b", values, photometric="rgb")
    for found in read(tmp_path / "four.npy"), read(unmarked), read(marked, transparency="band"):
        assert np.array_equal(found.samples(), values)
        assert not found.space.opacity


FIRST = np.moveaxis(BANDS, 3, 1)
STACKS = {
    "pages": (TWELVE_BITS, TWELVE_BITS, {"metadata": None}),
    "deflated": (TWELVE_BITS, TWELVE_BITS, {"compression": "zlib", "bigtiff": True}),
    "one listed page": (
        TWELVE_BITS,
        TWELVE_BITS,
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
    ),
    "inverted": (GREYS, 255 - GREYS, {"photometric": "miniswhite"}),
    "imagej": (BANDS, FIRST.reshape(4, 5, 5, 32, 32), {"imagej": True}),
    "ome": (BANDS, FIRST.swapaxes(0, 1), {"ome": True, "metadata": {"axes": "CZYX"}}),
    "planes": (BANDS, FIRST, {"planarconfig": "separate", "photometric": "minisblack"}),
    "samples": (BANDS, BANDS, {"planarconfig": "contig", "tile": (16, 16)}),
    "palette": (
        GREYS,
        255 - GREYS,
        {"colormap": np.tile(np.arange(65535, -1, -257, "u2"), (3, 1))},
    ),
}


@pytest.mark.parametrize("kind", STACKS)
def test_a_stack_gives_each_picture_with_its_channels(tmp_path, kind):
    expected, written, options = STACKS[kind]
    tifffile.imwrite(tmp_path / "stack.tif", written, **options)
    found = read(tmp_path / "stack.tif")
    assert np.array_equal(found.samples(), expected.reshape(20, 32, 32, -1))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "raw"), ("LAB", "tiff_lzw"), ("1", "group4")],
)
def test_tiffs_in_other_colour_spaces_come_as_pillow_shows_them(tmp_path, mode, compression):
    pages = [Image.fromarray(pixels).convert(mode) for pixels in COLOURS[:3]]
    pages[0].save(
        tmp_path / "a.tif", append_images=pages[1:], compression=compression, save_all=True
    )
    expected = np.array([page.convert("RGB") for page in pages], int)
    assert np.abs(read(tmp_path).samples() - expected).mean() < 3


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_single_pages_in_lzw(tmp_path, planarconfig):
    written = BANDS[:3] if planarconfig == "contig" else FIRST[:3]
    options = {"photometric": "minisblack", "planarconfig": planarconfig, "byteorder": ">"}
    tiffs(tmp_path, written, compression="lzw", predictor=True, **options)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "000.tif").read_bytes()[:-500])
    assert np.array_equal(read(tmp_path).samples(), BANDS[:3])


def test_bands_have_their_own_ranges_and_a_stray_picture_is_named(tmp_path):
    found = read(save(tiffs(tmp_path, BANDS), COLOURS[:1], "overview{}.png"))
    assert np.array_equal(found.samples(), BANDS)
    assert value_range(found)[1] == BANDS.max(axis=(0, 1, 2)).tolist()
    assert found.left_out == [("overview000.png", "it has 3 channels, and most have 5")]


def test_a_thumbnail_is_no_picture_and_a_cut_stack_is_named(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(GREYS[0, ::4, ::4], subfiletype=1, metadata=None)
        writer.write(GREYS[0], metadata=None)
    tifffile.imwrite(tmp_path / "b.tif", GREYS[1:], imagej=True, metadata={"axes": "ZYX"})
    whole = (tmp_path / "b.tif").read_bytes()
    (tmp_path / "b.tif").write_bytes(whole[: len(whole) // 2])
    found = read(tmp_path)
    assert np.array_equal(found.samples()[..., 0], GREYS[: found.count])
    assert [name.partition(",")[0] for name, _ in found.left_out] == ["b.tif"]


def test_every_format_that_pillow_reads_and_heic(tmp_path):
    suffixes = [
        "jpg",
        "jp2",
        "tga",
        "pcx",
        "sgi",
        "qoi",
        "dds",
        "ico",
        "ppm",
        "dib",
        "avif",
        "heic",
    ]
    for number, suffix in enumerate(suffixes):
        image, path = Image.fromarray(COLOURS[number]), tmp_path / f"{number:02}.{suffix}"
        if suffix == "heic":
            pillow_heif.from_pillow(image).save(path, quality=95)
        else:
            image.save(path, quality=95)
    (tmp_path / "figure.eps").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 32 32\n")
    (tmp_path / "sly.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 32 32\n")
    found = read(tmp_path)
    assert np.abs(found.samples() - COLOURS[:12].astype(int)).mean(axis=(1, 2, 3)).max() < 4
    assert [name for name, _ in found.left_out] == ["figure.eps", "sly.png"]
    assert found.left_out[1][1] == "it is not in a known format"


@pytest.mark.parametrize(("suffix", "channels"), [("png", 1), ("png", 3), ("jp2", 1), ("jp2", 3)])
def test_deep_png_and_jpeg_2000_keep_their_bits(tmp_path, suffix, channels):
    values = COLOURS[:4, ..., :channels] * np.uint16(16) + 3
    encode = imagecodecs.png_encode if suffix == "png" else imagecodecs.jpeg2k_encode
    for number, each in enumerate(values):
        (tmp_path / f"{number}.{suffix}").write_bytes(encode(each.squeeze()))
    assert np.array_equal(read(tmp_path).samples(), values)


def test_fits_and_pgm_keep_their_units(tmp_path_factory):
    fits, pgm = tmp_path_factory.mktemp("fits"), tmp_path_factory.mktemp("pgm")
    cards = {"SIMPLE": "T", "BITPIX": 16, "NAXIS": 2, "NAXIS1": 32, "NAXIS2": 32, "BZERO": 32768}
    header = "".join(f"{key:8}= {value:>20}".ljust(80) for key, value in cards.items()) + "END"
    for number, values in enumerate(TWELVE_BITS[:3]):
        stored = (values[::-1] * np.int32(16) - 32768).astype(">i2").tobytes()
        (fits / f"{number}.fits").write_bytes(header.ljust(2880).encode() + stored.ljust(2880))
        (pgm / f"{number}.pgm").write_bytes(b"P5 32 32 4095\n" + values.astype(">u2").tobytes())
    assert np.array_equal(read(fits).samples()[..., 0], TWELVE_BITS[:3] * 16)
    assert np.array_equal(read(pgm).samples()[..., 0], TWELVE_BITS[:3])


@pytest.mark.parametrize("kind", ["png", "jpg", "deep tiff"])
def test_adobe_rgb_comes_as_srgb(tmp_path, kind):
    colours = np.array([[0.55, 0.7, 0.3], [0.7, 0.35, 0.4], [0.45, 0.5, 0.8]])
    flat = np.broadcast_to(colours[:, None, None], (3, 32, 32, 3))
    white = 65535 if kind == "deep tiff" else 255
    if kind == "deep tiff":
        tiffs(tmp_path, (flat * white).astype(np.uint16), iccprofile=adobe_rgb_profile())
    else:
        pixels = (flat * white).round().astype(np.uint8)
        save(tmp_path, pixels, f"{{}}.{kind}", icc_profile=adobe_rgb_profile(), quality=100)
    assert np.abs(adobe_to_srgb(colours) - colours).max(axis=1).min() > 0.02
    assert np.abs(read(tmp_path).samples()[:, 9, 9] / white - adobe_to_srgb(colours)).max() < 0.01


def test_an_srgb_or_broken_profile_changes_nothing(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save(tmp_path, COLOURS[:10], icc_profile=srgb)
    save(tmp_path, COLOURS[10:], "z{}.png", icc_profile=srgb[:100])
    assert np.array_equal(read(tmp_path).samples(), COLOURS)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_arrays_are_turned_as_pillow_turns_pictures(orientation):
    image = Image.fromarray(COLOURS[0, :20])
    image.getexif()[ExifTags.Base.Orientation] = orientation
    turned = formats.upright(COLOURS[0, :20], orientation)
    assert np.array_equal(turned, ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (["640x480"], "64x48"),
        (["3648x5472"], "64x96"),
        (["1920x1080"], "80x48"),
        (["512x512"], "64x64"),
        (["640x480", "480x640"], "64x64"),
        (["640x480", "640x480", "640x480", "480x640"], "64x48"),
        (["64x48"], "64x48"),
        (["48x48"], "32x32"),
        (["28x28"], "28x28"),
        (["128x32"], "128x32"),
        (["4000x20"], "1024x8"),
    ],
)
def test_the_automatic_size_keeps_the_usual_shape(sizes, expected):
    assert str(automatic_size([Size(*map(int, size.split("x"))) for size in sizes])) == expected


def test_a_turned_4_by_3_photograph_loses_nothing(tmp_path):
    frames = np.zeros((3, 480, 640), np.uint8)
    frames[:, :, :30] = 255
    frames[1:, 200:280] = 100
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    found = read(save(tmp_path, np.rot90(frames, axes=(1, 2)), "{}.jpg", exif=exif))
    assert found.space.shape == (48, 64, 1)
    assert found.samples()[0, :, 0].min() > 240
    assert found.to_dict()["cropped"] == {"mean": 0, "most": 0}
    assert "25% of each picture, at the left and right" in read(tmp_path, image_size=64).summary()


@pytest.mark.parametrize("size", ["1024x8", "20x12", 16])
def test_deep_pictures_are_scaled_as_8_bit_ones_are(size):
    pixels = (spots(2, 150, 1100) * 255).astype(np.uint8)
    shallow = read(InMemory(pixels), image_size=size).samples()
    deep = read(InMemory(pixels * np.uint16(16)), image_size=size).samples()
    assert shallow.shape[2:0:-1] == Size.parse(size)
    assert np.abs(deep / 16 - shallow).max() < 4


def test_a_size_has_one_spelling_and_limits():
    assert DataSettings(dataset="files", image_size="64x64").image_size == 64
    for size in 30, "64x1028", 0, "large", True:
        with pytest.raises(ValidationError, match=r"multiple of 4|write auto"):
            DataSettings(dataset="files", image_size=size)


def test_patches_are_parts_of_the_pictures_at_full_resolution(tmp_path):
    places = np.arange(2 * 120 * 200, dtype=np.uint16).reshape(2, 120, 200)
    tifffile.imwrite(tiffs(tmp_path, places) / "small.tif", places[0, :10])
    found = read(tmp_path, patches=300, image_size="16x12")
    patches = found.samples()[..., 0]
    assert np.array_equal(patches - patches[:, :1, :1], np.tile(places[0, :12, :16], (600, 1, 1)))
    picture, top, left = np.unravel_index(patches[:, 0, 0], places.shape)
    assert picture.tolist() == [0] * 300 + [1] * 300
    assert max(top.min(), left.min(), 108 - top.max(), 184 - left.max()) <= 2
    assert found.left_out == [("small.tif", "at 200x10 it is smaller than a patch of 16x12")]
    assert read(tmp_path, like=found.space).space == found.space
    assert read(tmp_path, patches=True).count == 2 * (4 * 120 * 200 // 64**2)
    with pytest.raises(InputError, match="over the limit"):
        read(tmp_path, patches=10**6, image_size=1024)


def test_a_long_stack_packs_in_flat_memory_and_alike_on_any_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_PORTION_BYTES", 2**17)
    stack = np.random.default_rng(0).integers(0, 4096, (200, 128, 128), np.uint16)
    tiffs(tmp_path, [stack, stack[:50], stack[50:70]])
    for threads in 1, 3:
        monkeypatch.setattr(decoding, "usable_cores", lambda threads=threads: threads)
        (tmp_path / "000.tif").touch()
        tracemalloc.start()
        found = read(tmp_path, image_size=128)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < stack.nbytes / 2
        assert np.array_equal(found.samples()[..., 0], np.concatenate([stack, stack[:70]]))


def test_pillows_size_guard_is_left_as_the_caller_set_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read(save(save(tmp_path, GREYS[:2]), GREYS[2:4], "{}.jpg")).count == 4
    assert Image.MAX_IMAGE_PIXELS == 100


def test_a_script_needs_no_main_guard_and_no_torch(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, lipnode\nprint(lipnode.inspect(sys.argv[1]).count, 'torch' in sys.modules)\n"
    )
    folder = save(tmp_path / "pictures", greys(600), "{}.bmp")
    done = subprocess.run([sys.executable, script, folder], capture_output=True, text=True)
    assert done.stdout == "600 False\n", done.stderr


def translucent(depth):
    alpha = np.where(GREYS > 128, 255, GREYS // 128)[..., None]
    alpha[:, 16:] //= 2
    pixels = np.concatenate([COLOURS * (alpha > 0), alpha], axis=3)
    return pixels.astype(depth) * (np.iinfo(depth).max // 255)


WRITTEN_BACK = {
    "colour": (COLOURS, ".png", "auto"),
    "12 bits": (TWELVE_BITS[..., None], ".tif", "auto"),
    "signed": ((SPOTS[..., None] * 4000 - 1000).astype(np.int16), ".tif", "auto"),
    "floats": ((SPOTS[..., None] * 1e-6).astype(np.float32), ".tif", "auto"),
    "bands": (BANDS, ".tif", "auto"),
    "four 8-bit bands": (translucent(np.uint8), ".tif", "auto"),
    "transparent": (translucent(np.uint8), ".png", "keep"),
    "deep and transparent": (translucent(np.uint16), ".tif", "keep"),
}


@pytest.mark.parametrize("kind", WRITTEN_BACK)
def test_what_networks_see_is_written_back_as_the_data_was(tmp_path, kind):
    values, suffix, transparency = WRITTEN_BACK[kind]
    found = read(InMemory(values), transparency=transparency)
    scaling = Dataset.open(found.prepared.path).scaling
    stored = scaling.to_stored(torch.from_numpy(seen_by_networks(found)))
    blocks = [(part.numpy(), np.full(len(part), NO_LABEL)) for part in stored.split(8)]
    for name in "folder", "stack.tif", "all.npy":
        write_samples(blocks, 20, found.space, tmp_path / name)
    assert {path.suffix for path in (tmp_path / "folder").iterdir()} == {suffix}
    folder, stack = read(tmp_path / "folder"), read(tmp_path / "stack.tif")
    assert folder.space.opacity == stack.space.opacity == (transparency == "keep")
    is_seen = values[..., -1:] > 0 if found.space.opacity else True
    for result in folder.samples(), stack.samples(), np.load(tmp_path / "all.npy"):
        assert result.dtype == values.dtype
        assert np.allclose(result * is_seen, values, rtol=0, atol=1e-6 * values.max())


def test_previews_show_deep_and_transparent_pictures():
    deep = read(InMemory(TWELVE_BITS))
    shown = pictures.to_image(deep.prepared.samples()[0], deep.space)
    assert np.abs(np.asarray(shown, int) - GREYS[0]).max() <= 1
    clear = read(InMemory(SHAPES), transparency="keep")
    shown = np.asarray(pictures.to_image(clear.prepared.samples()[0], clear.space))
    assert np.array_equal(shown == 255, GREYS[0] > 128)
