"""Math checks on optimizers, for pytest. A failure names the property, the leaf and the error."""

from jaxbench.testing.contract import check_optimizer
from jaxbench.testing.relations import assert_invariant, assert_same_updates

__all__ = ["assert_invariant", "assert_same_updates", "check_optimizer"]
