"""Input size limits, set well above real use. Input that exceeds one is rejected before it is processed."""

MAX_CLASS_COUNT = 10_000
MAX_COLUMN_COUNT = 100_000  # for which a family is inferred; under one declared family there may be more
MAX_LEVEL_COUNT = 10_000_000  # of one column
MAX_PARAMETER_COUNT = 10**9  # classes times words, levels or columns
MAX_MODEL_BYTES = 32 << 30  # of a model file, uncompressed
MAX_FILE_BYTES = 32 << 30  # of a table that is read into memory

# Above these, the calibration is fitted to a random sample of the rows.
MAX_FITTED_ROW_COUNT = 12_000
MAX_FITTED_SCORE_COUNT = 2_000_000  # rows × classes × columns
