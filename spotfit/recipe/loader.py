"""From a recipe's file to a `Recipe`: its YAML, the changes of `--set`, and its paths made absolute."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.inputs.text_encodings import read_settings_text
from spotfit.paths import BUNDLE
from spotfit.recipe.messages import explain, section_at
from spotfit.recipe.schema import NO_MODEL, Recipe
from spotfit.recipe.template_files import chat_template_in
from spotfit.storage.raw_names import require_utf8

DEFAULT_RECIPE = "spotfit.yaml"
_SHORT_FOR = {"script": "file", "source": "path", "validation": "path"}  # as in `script: train.py`
SHIPPED = BUNDLE / "recipes"
MAX_RECIPE_BYTES = 16 << 20  # a run's own recipe.yaml lists every shard
MAX_VALUES = 1_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?")


def shipped_recipes() -> dict[str, Path]:
    """The recipes that come with Spotfit, by name."""
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def find_recipe(named: str | Path | None) -> Path:
    """The file that `--recipe` means: a path or a shipped name, and by default spotfit.yaml or else the demo."""
    if named is None:
        return Path(DEFAULT_RECIPE) if Path(DEFAULT_RECIPE).exists() else SHIPPED / "demo.yaml"
    path = Path(named).expanduser()
    if path.is_file():
        return path
    if shipped := shipped_recipes().get(str(named)):
        return shipped
    if path.is_dir():
        raise SpotfitError(f"{path} is a folder, not a recipe.\nName a YAML file with --recipe.")
    hint = did_you_mean(str(path), [*map(str, path.parent.glob("*.y*ml")), *shipped_recipes()])
    raise SpotfitError(f"{path}: there is no such recipe.{hint}\nWrite one with `spotfit init`.")


def load_recipe(named: str | Path | None = None, overrides: Sequence[str] = ()) -> Recipe:
    """The checked recipe, with `key=value` overrides applied. Its paths are relative to its file's folder."""
    path = find_recipe(named)
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise SpotfitError(f"{path} is over {MAX_RECIPE_BYTES >> 20} MB, so it is no recipe.\nName a YAML file.")
    settings = _parse(read_settings_text(path), str(path))
    if not isinstance(settings, dict):
        raise SpotfitError(f"{path} holds no `key: value` settings.\nStart from `spotfit init`.")
    if "frozen" in settings:  # a run's own recipe.yaml is a recipe too
        settings = {key: value for key, value in settings.items() if key not in ("format", "frozen")}
    settings.setdefault("name", re.sub(r"[^\w.-]+", "-", path.stem).strip(".-") or "run")
    for override in overrides:
        _apply(settings, override)
    try:
        recipe = Recipe.model_validate(_without_empty_sections(settings, ()))
    except ValidationError as error:
        raise SpotfitError(explain(error, str(path))) from None
    if path.resolve().parent != SHIPPED:
        return _resolved(recipe, path.absolute().parent)
    # A shipped recipe's example script lies in a folder of the recipe's name. The user's own file wins.
    example = path.resolve().with_suffix("") / recipe.script.file
    if example.is_file() and not os.path.exists(recipe.script.file):
        recipe = recipe.model_copy(update={"script": recipe.script.model_copy(update={"file": str(example)})})
    return _resolved(recipe, Path.cwd())  # the installed code's folder is no place for data or runs


def _parse(text: str, label: str) -> Any:
    """The YAML's content. Every scalar stays text for the schema, as YAML would read `no` as false and `0010` as 8."""
    budget = MAX_VALUES

    def build(node: yaml.Node) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0:
            raise SpotfitError(f"{label} expands to over {MAX_VALUES:,} values.\nRemove its nested aliases.")
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in _NULLS else node.value
        if isinstance(node, yaml.SequenceNode):
            return [build(item) for item in node.value]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = str(build(key_node)), build(value_node)
            if key in mapping:
                raise SpotfitError(f"{label}, line {key_node.start_mark.line + 1}: {key} is set twice.\nKeep one.")
            if key == "<<" and isinstance(value, dict):
                merged |= value
            else:
                mapping[key] = value
        return merged | mapping

    try:
        root = yaml.compose(text, Loader=yaml.SafeLoader)
        return None if root is None else build(root)
    except RecursionError:
        raise SpotfitError(f"{label} is nested without end.\nRemove the alias that refers to itself.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{label}, line {mark.line + 1}" if mark else label
        problem = getattr(error, "problem", None) or "it holds characters that are not text"
        raise SpotfitError(
            f"{where}: this is not YAML ({problem}).\n"
            "Indent with spaces, and put quotes around values that hold a colon or start with a brace."
        ) from None


def _apply(settings: dict[str, Any], override: str) -> None:
    """Sets one `key=value` of `--set`. The value is text, unless it is in quotes or is a list or a whole section."""
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise SpotfitError(f"--set {override}: this is not key=value.\nWrite it as in --set train.lr=1e-4.")
    *parents, last = names = key.strip().split(".")
    section = settings
    for name in parents:
        section[name] = _spelled_out(name, section.get(name), key.strip())
        section = section[name]
    is_mapping = text.startswith("{") and ": " in text and section_at(names) is not None
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    is_list = text.startswith("[") and text.endswith("]") and last not in ("caption", "trigger")
    if is_mapping or is_quoted or is_list:
        section[last] = _parse(text, f"--set {key}")
    else:
        section[last] = None if text in _NULLS else text


def _spelled_out(name: str, section: Any, key: str) -> dict[str, Any]:
    """A section as a mapping in which `key` can be set, though the recipe has it in a short form or not at all."""
    if name in ("source", "validation") and isinstance(section, list) and section:
        if len(section) > 1 and not key.endswith(".path"):
            raise SpotfitError(f"--set {key}: data.{name} lists several sources.\nSet it for one in the recipe.")
        section = section[0] if len(section) == 1 and not key.endswith(".path") else None
    if isinstance(section, dict):
        return section
    return {_SHORT_FOR[name]: section} if section and name in _SHORT_FOR else {}


def _without_empty_sections(settings: dict[str, Any], at: tuple[str, ...]) -> dict[str, Any]:
    """The settings, where a section such as `train:` with nothing under it takes its defaults."""
    kept = {}
    for key, value in settings.items():
        is_section = key not in ("source", "validation") and section_at((*at, key)) is not None
        if is_section and isinstance(value, dict | None):
            value = _without_empty_sections(value or {}, (*at, key))
        kept[key] = value
    return kept


def _resolved(recipe: Recipe, base: Path) -> Recipe:
    """The recipe with its local paths made absolute, from `base`. Addresses and Hub ids stay as they are."""

    def place(location: str) -> str:
        location = location.removeprefix("file://")
        if "://" not in location:
            return os.path.normpath(base / os.path.expanduser(location))
        require_utf8(location.partition("?")[0], "an address", "Correct it.")
        return location

    def place_model(model: str) -> str:
        if model == NO_MODEL or recipe.rules.is_tiny_model(model):
            return model
        is_file = model.endswith((".safetensors", ".ckpt"))
        # `runs/cats` looks like a Hub id, but its first part is a folder here.
        is_local = os.path.exists(place(model)) or os.path.dirname(place(model)) == place(recipe.output)
        return model if _HUB_ID.fullmatch(model) and not is_file and not is_local else place(model)

    def place_lora(lora: str) -> str:
        # A run resumes without it, so what it means may not depend on its still being there.
        is_local = lora.startswith("exports/") or os.path.isdir(os.path.dirname(place(lora)))
        return place(lora) if is_local else place_model(lora)

    settings = recipe.model_dump()
    if recipe.train.lora.init:
        settings["train"]["lora"]["init"] = place_lora(recipe.train.lora.init)
    settings.update(output=place(recipe.output), model=place_model(recipe.model))
    if recipe.data.chat_template and recipe.rules.reads_text:
        settings["data"]["chat_template"] = chat_template_in(recipe.data.chat_template, place)
    settings["base"] = recipe.base and place_model(recipe.base)
    for source in settings["data"]["source"] + settings["data"]["validation"]:
        source["path"] = place(source["path"])
    if recipe.data.mask_folder:
        settings["data"]["masks"] = place(recipe.data.mask_folder)
    for section, key, resolve in (
        ("data", "metadata", place),
        ("compute", "scratch", place),
        ("compute", "serving", place),
        ("sd3", "base", place_model),
    ):
        if settings[section][key]:
            settings[section][key] = resolve(settings[section][key])
    return Recipe.model_validate(recipe.rules.with_absolute_paths(settings, place))
