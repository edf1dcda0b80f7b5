"""Every tuned constant of the default model. docs/mathematics.md defines the symbols."""

# Priors

POOLED_ROW_COUNT = 3.0  # m: the prior sample size of each class, centred on the pooled distribution
TEMPERATURE_MEAN = 0.7  # of the normal prior of t, which is truncated at zero
TEMPERATURE_SD = 0.5
OFFSET_SD = 3.0  # of b
COEFFICIENT_SD = 0.35  # the prior scale of τ for a table's blocks
DOCUMENT_SD = 1.0  # the same for tokens and topics, whose features have unit norm
REFERENCE_COLUMN_COUNT = 32  # beyond so many columns, the prior variance of a block falls as 1 / columns
BLOCK_PRIOR_DF = 0.02  # the degrees of freedom of a block's variance about its prior scale
COLUMN_PRIOR_DF = 1.5  # those of a column's variance about its block's
NOISY_ROW_COUNT = 0.5  # the prior count of rows whose label is random
MAX_LOG_RATIO = 5.0  # the most that one value can count against a class, in nats
UNDETECTED_VARIANCE = 3.6  # the prior variance of a score that the rows are too few to detect
GENERATIVE_VARIANCE_SCALE = 0.85  # what the coefficients leave uncorrected of the sampling variance of s
UNSEEN_VARIANCE = 0.5  # of a score, for each unseen level or skipped value
RANGE_FACTOR = 5.0  # a value this many times the training range from its other end is skipped
SUBCLASS_ROW_COUNT = 0.25  # the prior sample size of a subclass, centred on the pooled distribution

# Resolution

MAX_KNOT_COUNT = 12  # of a numeric column; twice as many levels of a category get a feature
SCORE_LIMIT = 2.5  # the normal score of the outer knots, and the limit of a standard score
MAX_BLOCK_SIZE = 256  # of product features, of subclasses, and of the terms that importance refits
CLUSTER_SCALE_POWER = 0.25  # of a column's proportion of the variance, by which it is scaled for clustering
MAX_TOKEN_COUNT = 50_000  # of the tokens of a document that get a feature

# Tolerances

CLASS_DISCOUNT = 0.6  # what each class after the second adds to the effective number of parameters
FALSE_DISCOVERY_RATE = 0.05  # of the score tests that rank pairs of columns
ROUND_COUNT = 14  # of Newton steps
SOLVER_TOLERANCE = 0.04  # the Newton decrement, relative or in nats, at which conjugate gradients stop
