from spotfit.remote.protocol import SupervisorJob
from spotfit.remote.shipment import Shipment
from spotfit.specs.model_sources import ModelSource
from tests.support import data, runs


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
