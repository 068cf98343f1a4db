"""Limits on users' data, each above what people really bring. docs/data.md states them."""

MAX_PIXELS = 256_000_000  # a 200-megapixel phone photo fits
MAX_PICTURE_BYTES = 512 << 20
MAX_CAPTION_BYTES = 64 << 10
MAX_JSON_BYTES = 4 << 20
MAX_UNPACKED_BYTES = 256 << 30
ALWAYS_UNPACKED_BYTES = 64 << 20  # whatever the file's size
MAX_UNPACK_RATIO = 1000  # a tar of flat drawings and padding packs to about 1/100
MAX_TABLE_LINE_BYTES = 16 << 20
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked, without its pictures
MAX_WORKBOOK_RATIO = 50  # a sheet's XML packs to about 1/10
MAX_SHARDS = 200_000
MAX_LABELS = 50_000
