"""A palette that colour-blind readers can distinguish."""

BLUE = "#1f5fa8"
GREY = "#8a8f98"
ORANGE = "#c8571b"
GREEN = "#1b9e77"
PURPLE = "#9467bd"
