"""The sections of a study file beyond those of the two stages. Field names are study-file keys."""
