"""The report's static pages, which need no server and no network."""
