"""The two stages that every front end runs on arrays, with their settings, gates and results."""
