"""A toy task, on the user's side: it fits a straight line to files of `x y` pairs."""

from spotfit.inputs.shards import Listing, Shard
from spotfit.specs.data_specs import DataSpec
from spotfit.specs.task_spec import TaskSpec
from spotfit.storage.files import local_file


class PointFiles(DataSpec):
    def listing_at(self, location, revisions, key):
        return Listing([Shard(local_file(location), 0)])


class LineFit(TaskSpec):
    data = PointFiles("train.line_fit.points:Points")
    trainer = "train.line_fit.line_task:LineTask"
    methods = ("full",)
