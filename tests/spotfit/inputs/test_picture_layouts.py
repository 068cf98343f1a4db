"""Folders as other tools leave them. Only the files' names matter here."""

import random

import pytest

from spotfit.inputs.folder_contents import find_namesakes
from spotfit.inputs.picture_layouts import not_photos, sort_out
from spotfit.inputs.remarks import Remarks


def sorted_out(names, folder="/home/photos", split="train"):
    tiff = b"II*\0" + bytes(12)
    return sort_out(sorted(names.split(", ")), folder, split, lambda name: tiff if ".dng" in name.lower() else b"")


def pictures(contents):
    return ", ".join(sample.picture for sample in contents.samples)


def said(contents):
    return " ".join(contents.remarks.sentences())


@pytest.mark.parametrize(
    ("path", "folder", "repeats", "caption"),
    [
        ("10_ohwx cat/a.png", "/p", 10, "ohwx cat"),
        ("img/10_ohwx cat/a.png", "/p", 10, "ohwx cat"),
        ("a/b/5_cat/close/a.png", "/p", 5, "cat"),
        ("a.png", "/p/img/7_cat", 7, "cat"),
        ("2_dog/a.png", "/p/7_cat", 2, "dog"),
        ("10_1girl/a.png", "/p", 10, "1girl"),
        ("100_ohwx/a.png", "/p", 100, "ohwx"),
        ("100_ohwx/IMG_0001.JPG", "/p", 100, "ohwx"),
        ("100_OHWX/a.png", "/p", 100, "OHWX"),
        ("a.png", "/3_work/photos", 1, None),
        ("2024_holiday/a.png", "/p", 1, None),
        ("12_25_party/a.png", "/p", 1, None),
        ("12_2024/a.png", "/p", 1, None),
        ("100_FUJI/a.jpg", "/p", 1, None),
        ("102_ABCD/DSC_0001.JPG", "/p", 1, None),
        ("DCIM/100_fuji/a.jpg", "/p", 1, None),
        ("101_pana/a.jpg", "/card/DCIM", 1, None),
        ("DSCF0001.JPG", "/copies/100_FUJI", 1, None),
    ],
)
def test_a_numbered_folder_repeats_its_pictures_unless_it_is_a_cameras_or_a_date(path, folder, repeats, caption):
    contents = sorted_out(path, folder)
    (sample,) = contents.samples
    assert (sample.repeats, sample.folder_caption, contents.is_inferred) == (repeats, caption, repeats > 1)
    assert (f"{repeats} repeats" in said(contents)) == (repeats > 1)


@pytest.mark.parametrize(
    ("photos", "others", "word"),
    [
        ("a.png", "a-masklabel.png, a-masklabel1.png, a-condlabel.png", "Masks"),
        ("a.jpg", "a_mask.png, a.mask.png, a.jpg.mask.png, mask_a.png, A-Depth.PNG", "Masks"),
        ("images/a.jpg", "masks/a.png, conditioning_images/a.png, masks/a.jpg.png, thumbnails/a.jpg", "Masks"),
        ("target/1.png", "source/1.png", "Masks"),
        ("images/a.png", "labels/a.txt", "serve no picture"),
        ("a.jpg", "a.DNG, b.dng, c.CR3", "RAW"),
        ("img/3_cat/a.png", "model/sample/x.png, log/loss.png", "Previews"),
        ("a.png", "out/sample/cat_e000001_00_20240101.png, o/samples/1700000000__000000250_0.jpg", "Previews"),
        ("a.png", "runs/cat/samples/step-2-0.png, runs/cat/recipe.yaml", "Previews"),
        ("a.png", "seen/sample-00000000.png, seen/samples.jsonl", "Previews"),
        ("a.png", "b.psd, c.mp4", "formats that are not read"),
        ("a.png", "b.txt", "serve no picture"),
        ("a.png", "captions.csv, meta_lat.json, labels.xlsx", "data.metadata"),
        ("a.png", "backup.zip", "Archives"),
        ("a.png", "a.wd14, dataset.toml", "Other files"),
        ("train/a.png", "test/a.png, validation/b.png, banner.png", "train split"),
        ("train_1.png, train_2.png", "test_1.png", "train split"),
        ("images/a.png", "val/a.png", "Validation and test"),
        ("train/car/a.png, train/train/a.png", "test/car/b.png, test/train/b.png", "train split"),
        ("train_test/train/a.png", "train_test/test/a.png", "train split"),
        ("cats/a.png", "cats_test/a.png", "Validation and test"),
        ("Training Data/a.png", "Test Data/a.png", "train split"),
    ],
)
def test_what_is_no_photo_is_left_out_by_name(photos, others, word):
    contents = sorted_out(f"{photos}, {others}")
    assert pictures(contents) == photos
    assert word in said(contents)
    assert [name for name in others.split(", ") if name not in said(contents)] == []


@pytest.mark.parametrize(
    "photos",
    [
        "car/a.png, train/b.png",
        "bus.png, car.png, plane.png, test.png, train.png",
        "carnival_mask.png, hats/a.png, masks/b.png",
        "a.png, samples/b.png",
        "model/a.png, product/b.png",
        "test/a.png",
        "tom/a.png, val kilmer/b.png",
        "cars/a.png, crash test/b.png, steam train/c.png",
    ],
)
def test_photos_with_unlucky_names_stay(photos):
    contents = sorted_out(photos)
    assert (pictures(contents), said(contents)) == (photos, "")


def test_a_picture_that_is_named_like_a_mask_but_has_a_caption_is_a_photo():
    assert pictures(sorted_out("jo.png, jo_mask.png, jo_mask.txt")) == "jo.png, jo_mask.png"


@pytest.mark.parametrize(
    ("picture", "caption"),
    [
        ("a.png", "a.txt.txt"),
        ("x/A.png", "x/a_caption.txt"),
        ("a.png", "a.tags"),
        ("a.png", "captions/a.txt"),
        ("set/images/cats/a.png", "set/captions/cats/a.txt"),
    ],
)
def test_a_caption_file_under_another_name_is_used_with_a_warning(picture, caption):
    contents = sorted_out(f"{picture}, {caption}")
    assert contents.samples[0].caption == caption
    assert f"by a part of their name (1 file: {caption})" in said(contents)


def test_a_stray_caption_that_two_pictures_could_have_serves_neither():
    assert [sample.caption for sample in sorted_out("cats/a.png, dogs/a.png, captions/a.txt").samples] == [None, None]


def test_a_folder_of_nothing_but_masks_is_trained_with_a_warning():
    contents = sorted_out("a-masklabel.png")
    assert pictures(contents) == "a-masklabel.png"
    assert "no others" in said(contents)


def test_litter_and_what_belongs_to_a_left_out_picture_are_not_mentioned():
    litter = "README.md, LICENSE, train/a.npz, train/a.xmp, train/_latent_cache/a_1.safetensors, x.log"
    contents = sorted_out(f"train/a.png, train/metadata.csv, test/b.png, test/b.txt, test/metadata.csv, {litter}")
    assert (contents.tables, contents.layout) == (["train/metadata.csv"], "a Hugging Face image folder")
    assert len(contents.remarks.sentences()) == 1


def test_validation_takes_its_own_split_or_else_the_test_split():
    assert pictures(sorted_out("train/a.png, val/b.png, test/c.png", split="validation")) == "val/b.png"
    assert pictures(sorted_out("train/a.png, test/c.png", split="validation")) == "test/c.png"


def test_one_picture_in_two_formats_is_warned_of():
    assert "a.jpg, a.png" in said(sorted_out("a.jpg, a.png, b.png"))


def test_every_file_is_used_or_counted():
    chance = random.Random(0)
    folders = ["", "train/", "test/", "masks/", "img/2_a/", "model/sample/", "reg/1_a/"]
    for _ in range(200):
        kinds = [".png", "_mask.png", "-masklabel.png", ".dng", ".psd", ".csv", ".zip", ".bin"]
        names = {chance.choice(folders) + chance.choice("ab") + chance.choice(kinds) for _ in range(8)}
        contents = sorted_out(", ".join(names))
        unused = [each for each in contents.remarks if "left out" in each.fact or "not used" in each.fact]
        assert len(contents.samples) + sum(map(contents.remarks.count, unused)) == len(names), names


def test_a_tars_members_are_judged_alike():
    assert not_photos(["a.png", "a-masklabel.png", "a.nef", "a.txt"], "train", Remarks()) == {
        "a-masklabel.png",
        "a.nef",
    }


def test_a_namesake_is_the_picture_whose_path_ends_most_alike():
    found = find_namesakes(["x/cats/1.png", "dogs/1.png", "y/cats/1.jpg", "2.png"])
    assert (found["x/cats/1.png"], found["y/cats/1.jpg"]) == ("y/cats/1.jpg", "x/cats/1.png")
    assert set(found) == {"x/cats/1.png", "dogs/1.png", "y/cats/1.jpg"}


def test_names_of_pictures_mark_no_splits_beside_their_table():
    assert pictures(sorted_out("a.png, metadata.csv, test.png, train.png")) == "a.png, test.png, train.png"
