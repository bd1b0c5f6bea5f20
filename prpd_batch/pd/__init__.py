"""Partial-discharge arithmetic: arrays in, arrays out, no I/O."""
