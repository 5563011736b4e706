"""The thresholds of the verdict. Below "usable" it is `none`, and below "clean" it is `noisy`."""

# Alignment
MAX_DIRECTION_P_VALUE = 0.01
MIN_USABLE_AGREEMENT = 0.65
MIN_CLEAN_AGREEMENT = 0.9
MAX_BACKWARD_FRACTION = 0.25  # what Gaussian noise gives at about MIN_USABLE_AGREEMENT

# Stability
MIN_USABLE_COSINE = 0.4
MIN_CLEAN_COSINE = 0.8
MIN_GROUP_COSINE_RATIO = 0.7  # relative to the cosine of a random group of the same size

# Low rank
MIN_PAIRING_CORRELATION = 0.1

# From these values on, a subspace is entangled, and a concept is curved.
ENTANGLEMENT_THRESHOLD = 0.5
CURVATURE_THRESHOLD = 0.2

# A null value of a cosine or an R² reaches this when k is close to d, and cannot be exceeded.
MAX_INFORMATIVE_NULL = 0.99
