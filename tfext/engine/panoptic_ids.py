"""The keys of panoptic maps, and the default form of their ids: class x DIVISOR + instance."""

PANOPTIC, PREV_PANOPTIC, PREV_IMAGE = "panoptic", "prev_panoptic", "prev_image"

DIVISOR, VOID_CLASS = 1000, 255  # As in STEP.
VOID = VOID_CLASS * DIVISOR
