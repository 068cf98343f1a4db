"""Masks as people have them, from their files to a sample's crop."""

import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from spotfit.errors import SpotfitError
from spotfit.inputs.mask_pixels import decode_mask
from spotfit.inputs.packed_samples import Conversion
from spotfit.inputs.packer import pack
from spotfit.inputs.picture_files import Header
from spotfit.remote.shipment import Shipment
from spotfit.specs.source_accounts import check_may_have_masks
from tests.support import data, runs
from tests.support.planned_pictures import loaded, recipe_for

CORNER = np.zeros((32, 32), np.uint8)
CORNER[:8, :16] = 255


def png(*channels, **options):
    return data.encoded(Image.fromarray(np.dstack(channels).squeeze()), "PNG", **options)


def exif(orientation):
    (block := Image.Exif())[0x0112] = orientation
    return block


BLACK, WHITE = 0 * CORNER, 0 * CORNER + 255
PHOTO, MASK, CUT_OUT = data.picture(), png(CORNER), png(BLACK, BLACK, WHITE, 255 - CORNER)


def masks_of(recipe):
    """For each sample, `file` or `alpha` if its mask has exactly those values."""
    known = {CORNER.tobytes(): "file", (255 - CORNER).tobytes(): "alpha"}
    return {Path(each.id.key).name: each.mask and known[each.mask().tobytes()] for each in loaded(recipe)}


@pytest.mark.parametrize(
    "content",
    [
        MASK,
        png(CORNER, BLACK, BLACK),
        png(CORNER > 0),
        png(CORNER // 255),
        png(CORNER.astype(np.uint16) * 257),
        png(BLACK, CORNER),
        png(WHITE, WHITE, WHITE, CORNER),
        png(CORNER, CORNER, CORNER, WHITE),
        png(CORNER, np.where(np.arange(32) < 31, WHITE, BLACK)),
        data.encoded(Image.fromarray(CORNER).convert("P"), "GIF"),
    ],
    ids=["grey", "red", "1-bit", "0 and 1", "16-bit", "alpha", "white alpha", "opaque", "a hole", "palette"],
)
def test_every_kind_of_mask_gives_the_same_values(content):
    assert np.array_equal(decode_mask(content, Header(32, 32)), CORNER)


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "packed", "shipped"])
def test_masks_reach_their_pictures_in_every_form(form):
    masks = dict.fromkeys(["a-masklabel.png", "b_mask.png", "masks/c.png", "d.mask.png"], MASK)
    pictures = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "f.jpg"], PHOTO) | {"d.png": CUT_OUT, "e.png": CUT_OUT}
    recipe = recipe_for(form, masks | pictures, "data.masks=true", "data.trigger=t")
    assert masks_of(recipe) == dict.fromkeys("abcd", "file") | {"e": "alpha", "f": None}


@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize(
    ("setting", "wanted"), [("false", [None, None]), ("files", ["file", None]), ("Alpha", [None, "alpha"])]
)
def test_the_setting_chooses_the_masks(setting, wanted, is_converted):
    source = data.files("photos", {"a.jpg": PHOTO, "a_mask.png": MASK, "b.png": CUT_OUT})
    if is_converted:
        pack(source, source := Path("shards"), Conversion(encoding="jpg"))
    found = masks_of(runs.recipe(f"data.source={source}", f"data.masks={setting}", "data.trigger=t"))
    assert [found["a"], found["b"]] == wanted


@pytest.mark.parametrize(("form", "folder"), [("folder", "drawn"), ("folder", "photos/drawn"), ("shipped", "drawn")])
def test_a_folder_of_masks_serves_by_name(form, folder):
    data.files(folder, {"a.png": MASK})
    recipe = recipe_for(form, {"a.jpg": PHOTO, "b.jpg": PHOTO}, f"data.masks={folder}", "data.trigger=t")
    assert masks_of(recipe) == {"a": "file", "b": None}


def test_packed_samples_have_the_same_members_with_or_without_a_mask():
    source = data.files("photos", {"a.jpg": PHOTO, "a_mask.png": MASK, "b.png": CUT_OUT, "c.jpg": PHOTO})
    (shard,) = pack(source, Path("shards"), Conversion(encoding="jpg")).shards
    with tarfile.open(shard) as tar:
        assert set(tar.getnames()) == {f"{key}.{kind}" for key in "abc" for kind in ("jpg", "mask.png", "alpha.png")}


def test_a_glob_and_a_table_bring_their_masks():
    data.files("photos", {"a.jpg": PHOTO, "a_mask.png": MASK})
    pq.write_table(pa.Table.from_pylist([{"id": "b", "photo": PHOTO, "mask": MASK}]), "rows.parquet")
    recipe = runs.recipe("data.source=[photos/*.jpg, rows.parquet]", "data.masks=true", "data.trigger=t")
    assert masks_of(recipe) == {"a": "file", "b": "file"}


def test_an_uploads_key_covers_its_masks_but_not_their_place():
    def key(folder, mask):
        data.files(".", {"photos/a.jpg": PHOTO, f"{folder}/a.png": mask})
        return Shipment(runs.recipe("data.source=photos", f"data.masks={folder}"), "/there", "/").parcels[0].key

    assert key("one", MASK) == key("moved", MASK) != key("other", png(WHITE))


@pytest.mark.parametrize(("orientation", "mask_is"), [(1, "small"), (3, "as stored"), (6, "as stored"), (6, "upright")])
def test_a_mask_takes_its_pictures_turn_crop_and_flip(orientation, mask_is):
    stored = np.kron(np.random.default_rng(0).integers(0, 2, (4, 8)) * 255, np.ones((8, 8))).astype(np.uint8)
    mask = {"small": stored[::2, ::2], "as stored": stored, "upright": np.rot90(stored, -1)}[mask_is]
    files = {"a.png": png(stored, exif=exif(orientation)), "a_mask.png": png(mask)}
    settings = ("data.masks=true", "data.trigger=t", "data.flip=true", "data.crop=random", "data.buckets=false")
    samples = loaded(recipe_for("folder", files, *settings), epochs=6)
    assert {sample.is_flipped for sample in samples} == {False, True}
    assert all(np.array_equal(sample.mask(), sample.pixels()[..., 0]) for sample in samples)


def test_a_picture_keeps_its_colours_where_its_alpha_is_its_mask():
    (sample,) = loaded(recipe_for("folder", {"a.png": CUT_OUT}, "data.masks=alpha", "data.trigger=t"))
    assert (sample.pixels() == (0, 0, 255)).all()


def test_inspect_shows_the_masks_and_names_the_doubtful_ones():
    masks = {"a": MASK, "b": png(BLACK), "c": png(CORNER[:16]), "d": b"junk"}
    data.files("photos", {f"{key}.jpg": PHOTO for key in "abcde"} | {f"{key}_mask.png": masks[key] for key in masks})
    found = runs.inspected("data.source=photos", "data.masks=true", "data.trigger=t")
    assert (found.usable, found.masked, found.skipped_by_reason) == (4, 3, {"mask is damaged": 1})
    for words in ("trained whole (1 picture: e)", "nothing to train on (1 picture: b)", "to fit (1 mask: c)"):
        assert words in "".join(found.warnings)
    assert np.array_equal(Image.open(f"seen/{runs.lines('seen/samples.jsonl')[0]['mask']}"), CORNER)
    assert Path("sheet.html").read_text().count("· masked") == 3


def test_no_mask_at_all_is_refused_before_payment():
    settings = ("data.masks=true", "data.trigger=t")
    recipe = recipe_for("folder", {"a.jpg": PHOTO}, *settings)
    assert "no picture has a mask" in runs.inspected("data.source=photos", *settings, glance=True).refusal
    with pytest.raises(SpotfitError, match="no picture has a mask"):
        check_may_have_masks(recipe.data, runs.dataset(recipe).shards)
    with pytest.raises(SpotfitError, match="no picture has a mask"):
        runs.train("data.source=photos", *settings)


@pytest.mark.parametrize(
    ("setting", "said"),
    [("alpah", "is not a folder"), ("s3://a/b", "on this machine"), ("one", "for both"), ("drawn", "two sources")],
)
def test_a_folder_of_masks_that_cannot_serve_is_refused(setting, said):
    data.files(".", {"one/a.jpg": PHOTO, "two/a.jpg": PHOTO, "drawn/a.png": MASK})
    with pytest.raises(SpotfitError, match=said):
        runs.dataset(runs.recipe("data.source=[one, two]", f"data.masks={setting}"))
