"""The checksum that ends every stored chunk."""

from zarr.codecs import Crc32cCodec

CHECKSUM = Crc32cCodec()
