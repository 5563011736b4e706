"""The activation cache on disk. Nothing here imports torch, so a cached rerun starts quickly."""
