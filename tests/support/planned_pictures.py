"""Pictures as the loader gives them to a task, and the forms that a folder of them can travel in."""

import os
from pathlib import Path

from spotfit.inputs.packer import pack
from spotfit.remote.shipment import Shipment
from spotfit.storage.store import Folder
from tests.support import data, runs
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.pictures.picture_samples import PictureReader


def loaded(recipe, epochs=1, **options):
    """Every sample of these epochs, in the order of training."""
    dataset = runs.dataset(recipe, **options)
    batches = Loader(dataset, PictureReader(dataset.data)).batches(Position(), epochs)
    return [sample for batch in batches for sample in batch.samples]


def recipe_for(form, files, *settings):
    """A recipe on these files as a `folder`, a `zip` or a `tar`, or once they are `packed` or `shipped`."""
    source = {"zip": "photos.zip", "tar": "photos.tar"}.get(form, "photos")
    {"zip": data.zipped, "tar": data.tar}.get(form, data.files)(source, files)
    if form == "packed":
        pack(Path(source), Path(source := "shards"))
    recipe = runs.recipe(f"data.source={source}", *settings)
    if form != "shipped":
        return recipe
    shipment = Shipment(recipe, root := os.path.abspath("there"), "/scratch")
    shipment.send(Folder(root))
    return shipment.recipe
