"""From an archive to the store: inventory, plan, decode, commit."""
