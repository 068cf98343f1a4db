"""Writes `spotfit/specs/text_models.py` from the installed transformers. Run it when the lock's transformers changes:

    python -m train.language.model_survey

It reads the models' source. A model that is built shows only the layers that its one config asks for.
"""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from spotfit import specs
from spotfit.specs.text_architectures import MULTIMODAL
from spotfit.specs.text_targets import EXPERT_MATRICES

TABLE = Path(specs.__file__).with_name("text_models.py")
_HEADER = '''"""The text models that the trainer can load. `python -m train.language.model_survey` writes this."""

# Each entry has model types, what they load as, the names of their linear layers, and of the modules around those.
# `*` stands for any name.
# An `encoder` is a decoder too, if its config says `is_decoder`.
ENTRIES = """
'''
_NOT_FOR_TEXT = re.compile(r"Vision|Visual|Audio|Projector|Merger|For(QuestionAnswering|TokenClass|MultipleChoice)")
_LINEAR = re.compile(r"Linear$|^Conv1D$")
_MAKES_MODULES = re.compile(r"^[A-Z]|from_config$|layers$")
_HOLDS_NO_LAYER = re.compile(r"^(LayerNorm|Dropout|Embedding|Conv\dd|Parameter|Buffer)$|RotaryEmbedding$")


def table_text() -> str:
    decoders = {*modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *MULTIMODAL}
    encoders = decoders & {*modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES}
    uses = {"decoder": decoders - encoders, "encoder": encoders}
    uses["classifier"] = {*modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES}
    types_by_facts = defaultdict(list)
    for model_type in sorted(set.union(*uses.values())):
        facts = ([use for use, types in uses.items() if model_type in types], *_names(model_type))
        types_by_facts[" | ".join(" ".join(sorted(each)) for each in facts)].append(model_type)
    entries = (f"{' '.join(types)} | {facts};" for facts, types in types_by_facts.items())
    lines = (textwrap.fill(entry, 120, subsequent_indent="    ", break_on_hyphens=False) for entry in entries)
    return _HEADER + "\n".join(lines) + '\n"""\n'


def _names(model_type: str) -> tuple[set[str], set[str]]:
    """Of its linear layers, and of the modules around them."""
    config = CONFIG_MAPPING[model_type]
    files = Path(inspect.getfile(config)).parent.glob("modeling_*.py")
    classes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes())) if type(node) is ast.ClassDef]
    own_linear = {each.name for each in classes if "nn.Linear" in map(ast.unparse, each.bases)}
    linear, around = set(), set()
    if any("GenericForSequenceClassification" in map(ast.unparse, each.bases) for each in classes):
        linear.add("score")
    for owner in classes:
        if _NOT_FOR_TEXT.search(owner.name) and not _NOT_FOR_TEXT.search(config.__name__):
            continue
        holds_experts = any("use_experts_implementation" in ast.unparse(each) for each in owner.decorator_list)
        # A module may come from a function or an argument, but it is called in the end.
        called = {node.func.attr for node in ast.walk(owner) if isinstance(node, ast.Call) and _is_own(node.func)}
        for name, makers in _attributes(owner):
            if holds_experts and name in EXPERT_MATRICES:
                linear |= {"experts", *EXPERT_MATRICES[name]}
            elif name == "linear" or any(_LINEAR.search(maker) or maker in own_linear for maker in makers):
                linear.add(name)
            elif makers and all(map(_HOLDS_NO_LAYER.search, makers)):
                continue
            elif name in called or any(map(_MAKES_MODULES.search, makers)):
                around |= {name, "*"} if "ModuleDict" in makers else {name}
    return linear, around


def _is_own(node: ast.expr) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


def _attributes(owner: ast.ClassDef) -> Iterator[tuple[str, list[str]]]:
    """Each attribute that the class sets, with the names of all that is called to make it."""
    for node in ast.walk(owner):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if _is_own(target):
                calls = (each for each in ast.walk(node.value) if isinstance(each, ast.Call))
                yield target.attr, [ast.unparse(call.func).rpartition(".")[2] for call in calls]


if __name__ == "__main__":
    TABLE.write_text(table_text())
