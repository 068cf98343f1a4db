import pytest

from spotfit.inputs.mask_files import pair_masks


@pytest.mark.parametrize(
    ("pictures", "masks", "wanted"),
    [
        ("a.jpg b.jpg c.jpg d.jpg", "a-masklabel.png B_Mask.PNG mask_c.png d.jpg.mask.png", "0 1 2 3"),
        ("a.jpg", "a_depth.png thumbnails/a.jpg a-condlabel.png", "-"),
        ("a.jpg a.png", "a_mask.png", "0 0"),
        ("a.jpg a.png", "masks/a.png.png", "- 0"),
        ("dogs/a.jpg", "cats/a_mask.png masks/cats/a.png", "-"),
        ("images/cats/1.jpg images/dogs/1.jpg", "masks/dogs/1.png masks/cats/1.png", "1 0"),
        ("train/images/1.jpg test/images/1.jpg", "test/masks/1.png", "- 0"),
        ("1.jpg sub/1.jpg", "masks/1.png sub/masks/1_mask.png", "0 1"),
        ("cats/1.jpg dogs/1.jpg", "masks/1.png", "- -"),
        ("img/2_a/1.jpg reg/1_a/1.jpg", "masks/1.png", "0 -"),
    ],
)
def test_a_mask_goes_to_the_one_picture_that_it_can_mean(pictures, masks, wanted):
    pictures, masks = pictures.split(), masks.split()
    paired = pair_masks(pictures, masks, last_choice={"reg/1_a/1.jpg"})
    assert " ".join(str(masks.index(paired[each])) if each in paired else "-" for each in pictures) == wanted
