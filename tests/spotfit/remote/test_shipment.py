from spotfit.remote.shipment import Shipment
from tests.support import runs


def test_every_store_is_named_as_the_remote_machine_must_see_it(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "mine")
    settings = ["data.source=az://data/shards", "sd3.base=az://models/sd3", "compute.serving=az://served/model"]
    shipment = Shipment(runs.recipe(*settings), "az://spotfit@ours", "/scratch")
    assert shipment.stores() == ["az://data@mine/shards", "az://models@mine/sd3"]
    assert shipment.recipe.compute.serving == "az://served@mine/model"
