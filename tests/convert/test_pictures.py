import numpy as np
from PIL import Image

from edged.convert.pictures import MAX_PICTURES, find_files, read_pictures, with_extremes
from edged.vision.recipe import Recipe

RECIPE = Recipe(8, 8, "rgb", False, "stretch", 1.0, "float32", (1.0,) * 3, (0.0,) * 3)


def fill(folder, colour, count):
    folder.mkdir(parents=True)
    for number in range(count):
        Image.new("RGB", (4, 4), colour).save(folder / f"{number}.png")


def test_a_large_folder_is_sampled_from_all_its_classes(tmp_path):
    fill(tmp_path / "set/a", "red", MAX_PICTURES)
    fill(tmp_path / "set/.thumbnails", "lime", 20)
    fill(tmp_path / "elsewhere", "blue", 50)
    (tmp_path / "set/b").symlink_to(tmp_path / "elsewhere")
    pictures, skipped = read_pictures(find_files(tmp_path / "set"), RECIPE)
    assert (len(pictures), skipped) == (MAX_PICTURES, [])
    assert {picture.getpixel((0, 0)) for picture in pictures} == {(255, 0, 0), (0, 0, 255)}


def test_bad_files_are_passed_over_and_named(tmp_path):
    fill(tmp_path / "a", "red", 2)
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/0.png").read_bytes()[:45])
    pictures, skipped = read_pictures(find_files(tmp_path), RECIPE)
    assert (len(pictures), [cause.split(":")[0] for cause in skipped]) == (2, ["cut.png"])


def test_extremes_are_two_pixels_of_a_copy():
    dim = Image.new("L", (4, 4), 40)
    assert sorted(np.ravel(with_extremes(dim))) == [0, *[40] * 14, 255]
    assert dim.getextrema() == (40, 40)
