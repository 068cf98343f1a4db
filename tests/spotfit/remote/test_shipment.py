import hashlib
import os
from pathlib import Path

import pyarrow as pa
import pytest

from spotfit.remote.protocol import SupervisorJob
from spotfit.remote.shipment import Shipment
from spotfit.specs.model_sources import ModelSource
from spotfit.storage.store import Folder
from tests.support import data, runs
from tests.support.layouts import LAYOUTS, A, B, captions_and_repeats, jsonl
from tests.support.staged_pictures import staged

GIF = b"GIF87a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def shipped(*settings, **options):
    """The remote recipe, once its files are in a folder that stands for the remote store."""
    root = os.path.abspath("there")
    shipment = Shipment(runs.recipe(*settings), root, "/scratch", **options)
    shipment.send(Folder(root))
    return shipment.recipe


def the_same_on_both_machines(*settings):
    here, there = staged(*settings), staged(recipe=shipped(*settings))
    assert there.samples == here.samples
    return captions_and_repeats(there)


def test_every_store_is_named_as_the_remote_machine_must_see_it(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "mine")
    settings = ["data.source=az://data/shards", "sd3.base=az://models/sd3", "compute.serving=az://served/model"]
    shipment = Shipment(runs.recipe(*settings), "az://spotfit@ours", "/scratch")
    assert shipment.stores() == ["az://data@mine/shards", "az://models@mine/sd3"]
    assert shipment.recipe.compute.serving == "az://served@mine/model"


def test_the_supervisor_is_handed_the_secrets_in_a_scripts_arguments():
    script = data.files("project", {"train.py": ""}) / "train.py"
    arguments = "script.args=[--token, Xy7-planted, --epochs, '3']"
    recipe = runs.recipe("task=script", "data.source=gs://data/shards", f"script.file={script}", arguments)
    job = Shipment(recipe, "gs://ours", "/scratch").job(ModelSource("folder", "/model"), "image", "cpu", {})
    assert SupervisorJob.from_dict(job.to_dict()).hidden == ["Xy7-planted"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_shipped_folder_gives_what_it_gives_here(layout):
    files, settings, wanted = LAYOUTS[layout]
    data.files("photos", files)
    assert the_same_on_both_machines("data.source=photos", *settings) == wanted


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("4_cat", {"a": ("cat", 4)}),
        ("[{path: 4_cat, caption: mine}]", {"a": ("mine", 1)}),
        ("zips/*.zip", {"a": ("dog", 2), "b": ("picture b", 1), "c": ("picture c", 1)}),
        ("tars/*.tar", {"b": ("picture b", 1), "c": ("picture c", 1)}),
        ("tabled", {"x/a": ("from the row", 1)}),
        ("beside", {"a": ("beside its zip", 1)}),
        ("{tars/train.tar,rows.arrow}", {"b": ("picture b", 1), "0": ("a row", 1)}),
    ],
)
def test_shipped_sources_lose_nothing_by_their_new_names(source, wanted):
    data.files(".", {"4_cat/a.jpg": A, "tabled/x/metadata.jsonl": jsonl(a="from the row")})
    data.tar("tabled/0.tar", {"x/a.jpg": A})
    data.zipped("beside/train/images.zip", {"a.jpg": A})
    data.files("beside", {"train/metadata.jsonl": jsonl(a="beside its zip"), "README.md": "x"})
    data.zipped("zips/2_dog.zip", {"a.jpg": A})
    for split, key in (("train", "b"), ("test", "c")):
        data.zipped(f"zips/{split}.zip", data.pairs(key))
        data.tar(f"tars/{split}.tar", data.pairs(key))
    table = pa.Table.from_pylist([{"image": A, "text": "a row"}])
    with pa.ipc.new_stream("rows.arrow", table.schema) as file:
        file.write_table(table)
    source = source if source.startswith("[") else f"'{source}'"
    assert the_same_on_both_machines(f"data.source={source}") == wanted


def test_a_shipped_table_still_tells_folders_apart():
    rows = f"id,text\n{os.getcwd()}/v1/photos/a.jpg,old\n{os.getcwd()}/v2/photos/a.jpg,new\nx/b.jpg,x\ny/b.jpg,y\n"
    data.files("v2", {"photos/a.jpg": A, "photos/x/b.jpg": A, "photos/y/b.jpg": B, "rows.csv": rows})
    found = the_same_on_both_machines("data.source=v2/photos", "data.metadata=v2/rows.csv")
    assert found == {"a": ("new", 1), "x/b": ("x", 1), "y/b": ("y", 1)}


def test_a_shipped_table_still_tells_archives_apart():
    data.tar("shards/cats.tar", {"a.jpg": A})
    data.files(".", {"rows.csv": "id,text\ncats/a.jpg,a cat\ndogs/a.jpg,a dog\n"})
    assert the_same_on_both_machines("data.metadata=rows.csv") == {"a": ("a cat", 1)}


def test_a_folder_is_uploaded_again_only_if_it_would_be_packed_otherwise():
    def key(folder, *settings, **options):
        data.files(folder, data.pairs("a"))
        return Shipment(runs.recipe(f"data.source={folder}", *settings), "/there", "/scratch", **options).parcels[0].key

    assert key("photos") == key("moved")
    others = [key("2_cat"), key("3_cat"), key("photos", "data.encoding=gbk"), key("photos", as_first_read=True)]
    assert len({key("photos"), *others}) == 5


def test_a_stored_run_gets_the_keys_and_the_bytes_of_the_first_release():
    pictures = dict.fromkeys(("3_cat/a.gif", "b.v2.gif", "b.v2-masklabel.gif"), GIF)
    data.files("photos", pictures | {"b.v2.txt": "one\ntwo", "metadata.csv": "file_name"})
    data.files("shards", {"train.tar": "1", "test.tar": "2"})
    recipe = shipped("data.source=[photos, shards]", as_first_read=True)
    photos, shards = (Path(source.path) for source in recipe.data.source)
    assert (photos.name, shards.name) == ("6b998828d6255be19d25eccf8b21c725", "942a2f00baadb8135b0be034016af79a")
    assert hashlib.md5((photos / "000000.tar").read_bytes()).hexdigest() == "257cb2cc20361c028155be959f676781"
