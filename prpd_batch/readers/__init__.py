"""From an archive's files to pulses."""
