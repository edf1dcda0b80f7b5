"""The conjugate pairs, on arrays only. `protocol` defines their interface; no other code branches on them."""

from bayes_nb.families.bernoulli import BERNOULLI
from bayes_nb.families.categorical import CATEGORICAL
from bayes_nb.families.gaussian import GAUSSIAN
from bayes_nb.families.multinomial import MULTINOMIAL
from bayes_nb.families.poisson import POISSON
from bayes_nb.families.protocol import FAMILIES, Family, Posterior, register

__all__ = ["FAMILIES", "Family", "Posterior", "register"]

FAMILIES.update({family.name: family for family in (BERNOULLI, CATEGORICAL, GAUSSIAN, POISSON, MULTINOMIAL)})
