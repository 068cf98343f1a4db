"""What each task's trainer holds in a machine's RAM and on its scratch disk, in bytes.

Weights that stay mapped from their files count as no RAM: the system can drop those pages, and processes share them.
"""

from spotfit.specs.cost_model import Setup, Shape
from spotfit.specs.text_shape import TextShape


class HostCosts:
    """A model that is stored in 16 bits, and loaded in fp32."""

    def downloaded(self, shape: Shape) -> float:
        """On disk: the model's files."""
        return 2 * shape.parameters

    def loaded(self, shape: Shape, setup: Setup) -> float:
        """In each process's RAM, until the model is on the GPU."""
        return 4 * shape.parameters

    def kept(self, shape: Shape, setup: Setup) -> float:
        """In each process's RAM, while it trains."""
        return 0

    def export_copies(self, shape: Shape, setup: Setup) -> float:
        """In RAM while an export is written, beside the snapshot's fp32 weights."""
        return setup.value_bytes * shape.parameters

    def export_files(self, shape: Shape, setup: Setup) -> float:
        """On disk: an export of the whole model."""
        return setup.value_bytes * shape.parameters

    def snapshot_files(self, shape: Shape, setup: Setup) -> float:
        """On disk: one snapshot, which is the whole model or an adapter in fp32."""
        return self.export_files(shape, setup) if setup.method == "full" else 4 * shape.added_parameters(setup)

    def frozen_files(self, shape: Shape, setup: Setup) -> float:
        """On disk: what the finished model holds beside its last snapshot."""
        return 0

    def merging(self, shape: Shape, setup: Setup) -> float:
        """In RAM while `train.lora.merge` is carried out. It is 0 if the task does not heed that key."""
        return 0


class ClassifierHostCosts(HostCosts):
    """A text model that is loaded in fp32, whatever the method."""

    def downloaded(self, shape: Shape) -> float:
        return _stored_bytes(shape) * shape.parameters

    def snapshot_files(self, shape: Shape, setup: Setup) -> float:
        return 4 * shape.parameters


class DecoderHostCosts(HostCosts):
    """A language model. Loading copies only the weights that it converts or fuses."""

    def downloaded(self, shape: Shape) -> float:
        return _stored_bytes(shape) * shape.parameters

    def loaded(self, shape: Shape, setup: Setup) -> float:
        assert isinstance(shape, TextShape)
        if setup.quantized:  # a tensor at a time, straight to the GPU
            return 2 * shape.embedding_parameters
        wanted = {"fp32": "float32", "fp16": "float16"}.get(setup.precision, "bfloat16")
        if setup.method != "full" and wanted != shape.stored_dtype:
            return setup.value_bytes * shape.parameters
        return _stored_bytes(shape) * shape.expert_parameters

    def export_copies(self, shape: Shape, setup: Setup) -> float:
        cast = 0 if setup.precision == "fp32" else shape.parameters
        return setup.value_bytes * (cast + _split_for_saving(shape))

    def merging(self, shape: Shape, setup: Setup) -> float:
        assert isinstance(shape, TextShape)
        changed = shape.parameters - (0 if shape.changes_embeddings else shape.embedding_parameters)
        one_layer_in_fp32 = 3 * 4 * shape.width * shape.inner  # the weight, the change and their sum
        return _stored_bytes(shape) * (changed + _split_for_saving(shape)) + one_layer_in_fp32


def _stored_bytes(shape: Shape) -> int:
    assert isinstance(shape, TextShape)
    return 4 if shape.stored_dtype == "float32" else 2


def _split_for_saving(shape: Shape) -> float:
    """The parameters that transformers copies to store fused experts one by one: two of each one's three matrices."""
    assert isinstance(shape, TextShape)
    return shape.expert_parameters * 2 / 3
