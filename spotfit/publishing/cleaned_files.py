"""A model's files without private text. Those that change are copies, so the run's own stay as they are."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from spotfit.console import log
from spotfit.errors import SpotfitError, first_few
from spotfit.inputs.pipeline_files import ADAPTER_FILE
from spotfit.inputs.weight_files import metadata_in, safetensors_header
from spotfit.publishing.hub import Files
from spotfit.publishing.private_text import LONGEST_TEXT, PrivateText, is_place
from spotfit.specs.lora_lookup import PEFT_CONFIG

# A vocabulary has words such as `/home/`, and must stay whole.
_VOCABULARY = re.compile(
    r"(.*/)?(tokenizer\.json|vocab\.(json|txt)|merges\.txt|(tokenizer|spiece|spm|sentencepiece.*)\.model)"
)
# A label may look like a path too, as `/Arts/Music` does, so it is the key that decides.
_KEY_OF_A_PLACE = re.compile(r"(.*_)?(path|file|dir|folder)|base_model(_completed_by)?")
_KEYS_OF_THE_BASE = ("base_model_name_or_path", "base_model")


def stated_base(files: Files) -> tuple[str, str | None] | None:
    """The model and revision that an adapter's own files say it belongs on."""
    if PEFT_CONFIG in files:
        config = json_in(files[PEFT_CONFIG])
        name, revision = config.get("base_model_name_or_path"), config.get("revision")
    else:
        metadata = metadata_in(header_of(files[ADAPTER_FILE])) if ADAPTER_FILE in files else {}
        name, revision = metadata.get("base_model"), metadata.get("base_model_revision")
    return (name, revision) if isinstance(name, str) else None


def json_in(path: Path) -> dict[str, Any]:
    """A small file's JSON object. It is empty if the file holds anything else, as a script's may."""
    try:
        document = json.loads(path.read_bytes()) if path.stat().st_size <= LONGEST_TEXT else None
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def header_of(path: Path) -> dict[str, Any]:
    """A safetensors file's header. It is empty if the file is none."""
    try:
        return safetensors_header(path)
    except SpotfitError:  # a script may give any file that name
        return {}


class Cleaner:
    """Takes the paths out of configs and metadata, and refuses a file that still holds something private."""

    def __init__(
        self, private: PrivateText, base: tuple[str | None, str | None], folder: Path, is_script: bool
    ) -> None:
        """`base` is the Hub id and revision that adapters are to name. A script's files are held to a stricter test."""
        self.private, self.folder, self.is_script = private, folder, is_script
        self.base, self.revision = base

    def cleaned(self, files: Files) -> Files:
        cleaned = {name: self._file(name, path) for name, path in files.items()}
        if changed := [name for name in files if cleaned[name] != files[name]]:
            log.info("Local paths are taken out of what is sent, or the base is named anew, in %s.", first_few(changed))
        return cleaned

    def _file(self, name: str, path: Path) -> Path:
        if _VOCABULARY.fullmatch(name):
            return path
        if name.endswith(".safetensors") and (header := header_of(path)):
            metadata = self._metadata(metadata_in(header))
            self._refuse(name, self.private.found_in_text("\n".join(metadata.values()), any_place=self.is_script))
            return path if metadata == metadata_in(header) else self._with_header(name, path, header, metadata)
        if name.endswith(".json") and (document := json_in(path)):
            cleaned = self._value("", document)
            if name == PEFT_CONFIG:
                cleaned |= {"base_model_name_or_path": self.base, "revision": self.revision}
            if json.dumps(cleaned) != json.dumps(document):  # as text, since NaN equals nothing
                (path := self._copy(name)).write_text(json.dumps(cleaned, indent=2))
        self._refuse(name, self.private.found_in_file(path, any_place=self.is_script))
        return path

    def _metadata(self, metadata: dict[str, str]) -> dict[str, str]:
        cleaned = {key: self._value(key, value) for key, value in metadata.items()}
        return {key: value for key, value in cleaned.items() if value or not metadata[key]}

    def _value(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: self._value(inner, each) for inner, each in value.items()}
        if isinstance(value, list):
            return [self._value(key, each) for each in value]
        if not (isinstance(value, str) and is_place(value)):
            return value
        if key in _KEYS_OF_THE_BASE:
            return self.base
        if _KEY_OF_A_PLACE.fullmatch(key) or (self.is_script and self.private.found_in_text(value, any_place=True)):
            return "" if key.endswith("name_or_path") else None  # transformers wants a text there
        return value

    def _with_header(self, name: str, path: Path, header: dict[str, Any], metadata: dict[str, str]) -> Path:
        encoded = json.dumps(header | {"__metadata__": metadata}, separators=(",", ":")).encode()
        encoded += b" " * (-len(encoded) % 8)  # the tensors stay aligned
        with path.open("rb") as original, (copy := self._copy(name)).open("wb") as written:
            original.seek(8 + int.from_bytes(original.read(8), "little"))
            written.write(len(encoded).to_bytes(8, "little") + encoded)
            shutil.copyfileobj(original, written)
        return copy

    def _copy(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def _refuse(self, name: str, found: str | None) -> None:
        if found:
            raise SpotfitError(
                f"The model's {name} holds {found}, so nothing was sent.\n"
                "Name the file with --leave-out. If the model needs it: `export`, mend it, and use `hf upload`."
            )
