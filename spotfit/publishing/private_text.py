"""What must not leave the user's machine: secrets, local paths and the addresses of buckets."""

import mmap
import re
from pathlib import Path

from spotfit.masking import MASK, known_secrets, masked
from spotfit.paths import cache_folder, scratch_folder
from spotfit.publishing.chosen_model import ChosenModel
from spotfit.storage.locations import scheme_of

SHORTEST_SOUGHT = 8  # bytes. A shorter text turns up by chance among the weights
LONGEST_TEXT = 16 << 20
_BUCKET = r"(?:s3a?|gs|az|ssh|runpod|file)://"
_PLACE = re.compile(rf"~?/[^/\s]|{_BUCKET}")
_IN_ANY_TEXT = re.compile(rf"""(?:\b{_BUCKET}\w|(?<![\w.])/(?:home|Users|root|mnt|tmp|workspace)/)[^\s"'<>]*""")


def is_place(text: str) -> bool:
    """Whether a whole value is a local path or a bucket's address."""
    return bool(_PLACE.match(text))


class PrivateText:
    """Finds the secrets that this process knows, and the places that one run has used."""

    def __init__(self, model: ChosenModel) -> None:
        recipe, data = model.recipe, model.recipe.data
        named = [recipe.output, recipe.model, recipe.base_model, recipe.train.lora.init, recipe.script.file]
        named += [model.run.location, recipe.compute.scratch, recipe.compute.serving, data.metadata]
        named += [*(source.path for source in (*data.source, *data.validation)), *recipe.script.args]
        named += map(str, (Path.home(), Path.cwd(), cache_folder()))
        places = {place.rstrip("/") for place in named if place and is_place(place)}
        places |= {"/".join(place.split("/")[:3]) for place in places if scheme_of(place)}  # the whole bucket
        # By itself, Colab's /content would be found in a template's </content>.
        places = {place if place.count("/") > 1 else f"{place}/" for place in places}
        places.add(f"/{scratch_folder().name}/")  # on any machine
        self._places = sorted((place for place in places if len(place) >= SHORTEST_SOUGHT), key=len, reverse=True)

    def hidden(self, text: str) -> str:
        """The text, with a mask in place of all that is private."""
        for place in self._places:
            text = re.sub(rf"""(?:/[^\s"']*?)?{re.escape(place)}[^\s"']*""", MASK, text)
        return masked(_IN_ANY_TEXT.sub(MASK, text))

    def found_in_text(self, text: str, *, any_place: bool) -> str | None:
        """Words on the first private thing. With `any_place`, paths and buckets count that the run never used."""
        if masked(text) != text:
            return "a secret"
        if place := next((place for place in self._places if place in text), None):
            return f"the place {place}"
        found = _IN_ANY_TEXT.search(text) if any_place else None
        return f"the place {found[0][:200]}" if found else None

    def found_in_file(self, path: Path, *, any_place: bool) -> str | None:
        """Likewise. In a large or binary file, such as a pickle, only the values that are known are sought."""
        if path.stat().st_size <= LONGEST_TEXT and b"\0" not in (content := path.read_bytes()):
            return self.found_in_text(content.decode(errors="surrogateescape"), any_place=any_place)
        sought = {secret: "a secret" for secret in known_secrets() if len(secret) >= SHORTEST_SOUGHT}
        sought |= {place: f"the place {place}" for place in self._places}
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            found = (words for text, words in sought.items() if mapped.find(text.encode(errors="surrogateescape")) >= 0)
            return next(found, None)
