"""Tests run in two processes, whose numerical libraries must not fight over the cores."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
