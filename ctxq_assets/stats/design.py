"""What a design of families and queries can support, known before anything is run."""

FAMILIES_TO_HOLD_OUT = 3  # one to test on, and two, so that choosing a penalty can hold one out in turn
MOST_FAMILY_FOLDS = 12  # each fold costs time, memory and disk in proportion to the whole grid
