"""The precision of matrix products and convolutions in training. Scoring is always in float32."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxbench.engine.backend import Backend
from jaxbench.engine.jaxprs import Equation, Replacement, equations, evaluated, nested, rewritten
from jaxbench.engine.part import Tree
from jaxbench.spec.errors import unknown

PRECISIONS = ("float32", "tensorfloat32", "bfloat16")


def resolve(asked: str | None, backend: Backend) -> str:
    """What training will really use. By default that is TensorFloat-32 where the device has it."""
    if asked is None:
        callers = jax.config.values["jax_default_matmul_precision"]
        asked = "float32" if callers in ("float32", "highest") else "tensorfloat32"
    if asked not in PRECISIONS:
        raise unknown("precision", asked, PRECISIONS)
    generation = str(getattr(backend.devices[0], "compute_capability", "")).partition(".")[0]
    lacks_it = backend.platform == "cpu" or (generation.isdigit() and int(generation) < 8)
    return "float32" if asked == "tensorfloat32" and lacks_it else asked


def products_in(precision: str) -> contextlib.AbstractContextManager[None]:
    """A context that sets the precision of the products that are traced in it.

    "bfloat16" applies only to the model, so for the optimizer this context keeps float32.
    """
    return jax.default_matmul_precision("float32" if precision == "bfloat16" else precision)


def _with_rounded_rules(eqn: Equation) -> Replacement:
    """A `custom_vjp` whose own forward and backward rules are rounded too.

    Under `grad`, JAX runs those rules in place of the function's traced body.
    """
    closed_over = eqn.params["num_consts"]

    def rounded(function: Callable[..., Tree], *arguments: Tree) -> Tree:
        with jax.default_matmul_precision("bfloat16"):
            return rewritten(function, in_bfloat16)(*arguments)

    def call(*operands: jax.Array) -> Tree:
        return rounded(core.jaxpr_as_fun(nested(eqn)[0]), *operands)

    def forward(*operands: jax.Array) -> Tree:
        def original(*differentiated: jax.Array) -> Tree:
            return evaluated(eqn, *operands[:closed_over], *differentiated)

        return rounded(lambda: jax.vjp(original, *operands[closed_over:]))

    def backward(pull: Tree, cotangents: Tree) -> Tree:
        return *[None] * closed_over, *rounded(pull, cotangents)

    replacement = jax.custom_vjp(call)
    replacement.defvjp(forward, backward)
    return replacement


def in_bfloat16(eqn: Equation) -> Replacement | None:
    """Round a float32 product's operands and result, and so its gradient's, to bfloat16.

    A product for which the model's own code asks for a precision is left alone.
    """
    if eqn.primitive.name.startswith("custom_vjp_call"):
        inside = (inner for program in nested(eqn) for inner in equations(program))
        return _with_rounded_rules(eqn) if any(map(in_bfloat16, inside)) else None
    if eqn.primitive.name not in ("dot_general", "conv_general_dilated"):
        return None
    if eqn.params["precision"] not in (None, (jax.lax.Precision.DEFAULT,) * 2):
        return None
    if any(var.aval.dtype != jnp.float32 for var in (*eqn.invars, *eqn.outvars)):
        return None

    def product(*operands: jax.Array) -> jax.Array:
        params = {**eqn.params, "preferred_element_type": jnp.dtype(jnp.bfloat16)}
        rounded = eqn.primitive.bind(
            *(operand.astype(jnp.bfloat16) for operand in operands), **params
        )
        return jnp.asarray(rounded, jnp.float32)

    return product
