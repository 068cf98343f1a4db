"""Every compressed file is read to its end, where its checksum is."""

import bz2
import gzip
import lzma
import random
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.support.runs import inspected
from tests.support.texts import LANGUAGE, chats, jsonl


def zstd(content):
    """pyarrow writes no checksum, so this adds the flag and the sum that the `zstd` command would."""
    frame = bytearray(pa.compress(content, "zstd", asbytes=True))
    frame[4] |= 0b100
    return bytes(frame) + struct.pack("<I", xxhash.xxh64_intdigest(content) & 0xFFFFFFFF)


COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd}
CHECKSUM_AT = {"gz": -6, "bz2": -3, "xz": -11, "zst": -2}


def with_wrong_checksum(kind, content):
    packed = bytearray(COMPRESSORS[kind](content))
    packed[CHECKSUM_AT[kind]] ^= 1
    return bytes(packed)


def tar_of(keys):
    return data.tar("plain.tar", data.pairs(keys) | {"README": bytes(1_200_000)}).read_bytes()


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_no_sample_of_a_tar_that_fails_its_checksum_is_used(kind):
    good, bad = COMPRESSORS[kind](tar_of("abef")), with_wrong_checksum(kind, tar_of("cd"))
    data.files("shards", {f"good.tar.{kind}": good, f"bad.tar.{kind}": bad})
    for trigger in ("first", "second"):  # the second index is made from the copy that is unpacked already
        found = inspected(f"data.trigger={trigger}")
        warning = found.warnings[0]
        assert f"bad.tar.{kind} is damaged" in warning
        assert (found.usable, runs.reasons(found)["c"]) == (4, "its shard is damaged")


def test_training_on_only_such_a_tar_is_refused():
    rows = data.tar("plain.tar", {"a.txt": "one", "b.txt": "two"}).read_bytes()
    Path("rows.tar.gz").write_bytes(with_wrong_checksum("gz", rows))
    with pytest.raises(SpotfitError, match=r"rows\.tar\.gz is damaged \(CRC"):
        runs.train(*LANGUAGE, "data.source=rows.tar.gz")


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_tar_that_lacks_only_its_checksum_is_used_with_a_warning(kind):
    data.files("shards", {f"a.tar.{kind}": COMPRESSORS[kind](tar_of("ab"))[:-2]})
    found = inspected()
    assert found.usable == 2
    assert sum(f"a.tar.{kind}" in warning for warning in found.warnings) == 1


@pytest.mark.parametrize("kind", COMPRESSORS)
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_table_that_fails_its_checksum_or_lacks_it_is_refused(kind, is_cut):
    rows = Path(jsonl(chats(3))).read_bytes() + (b" " * 999 + b"\n") * 1100  # longer than its format is judged by
    Path(f"rows.jsonl.{kind}").write_bytes(COMPRESSORS[kind](rows)[:-2] if is_cut else with_wrong_checksum(kind, rows))
    with pytest.raises(SpotfitError, match=f"rows.jsonl.{kind} cannot be read"):
        inspected(*LANGUAGE, f"data.source=rows.jsonl.{kind}")


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_damaged_second_stream_is_not_taken_for_the_end(kind):
    first, second = (COMPRESSORS[kind](Path(jsonl(chats(count))).read_bytes()) for count in (2, 3))
    Path("rows.jsonl").write_bytes(first + second)
    assert inspected(*LANGUAGE).usable == 5
    Path("rows.jsonl").write_bytes(first + b"?" + second[1:])
    with pytest.raises(SpotfitError, match=r"rows\.jsonl cannot be read"):
        inspected(*LANGUAGE)


@pytest.mark.parametrize(("column", "settings"), [("image", ()), ("text", LANGUAGE)])
def test_parquets_checksums_are_checked(column, settings):
    value = random.Random(0).randbytes(500).hex()
    table = pa.table({column: [value if settings else value.encode()]})
    pq.write_table(table, "rows.parquet", compression="none", write_page_checksum=True, write_statistics=False)
    Path("rows.parquet").write_bytes(Path("rows.parquet").read_bytes().replace(value[:9].encode(), b"different"))
    with pytest.raises(SpotfitError, match=r"rows\.parquet .*CRC"):
        inspected(*settings, "data.source=rows.parquet")
