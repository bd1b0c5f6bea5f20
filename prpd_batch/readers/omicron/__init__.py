"""Omicron's binary exports: `.PD` (MPD Suite) or `.Q` (MPD 600) with their companions."""

from prpd_batch.readers.omicron.exports import VERSION, find, read

__all__ = ["VERSION", "find", "read"]
