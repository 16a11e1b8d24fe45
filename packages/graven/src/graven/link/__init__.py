"""The link to a real board: a server for its firmware, and this machine's side of the serial line."""
