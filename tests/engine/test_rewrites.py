import flax.linen as nn
import jax
import numpy as np
import pytest
from helpers import python

from jaxbench.engine import convolutions, costs, jaxprs
from jaxbench.engine.cpu import rewrites


def names(function, *arguments):
    return [eqn.primitive.name for eqn in jaxprs.equations(jax.make_jaxpr(function)(*arguments))]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv(4, (3, 2), strides=(2, 1)), (2, 7, 6, 3)),
        (nn.Conv(4, (3,), padding="CAUSAL", kernel_dilation=2), (2, 9, 3)),
        (nn.ConvTranspose(2, (3, 3), strides=(2, 2)), (1, 4, 5, 3)),
    ],
)
def test_convolutions_keep_their_values_and_gradients(layer, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape).astype(np.float32)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    params = jax.tree.map(lambda s: rng.normal(size=s.shape).astype(np.float32), shapes)
    fast = jaxprs.rewritten(layer.apply, convolutions.as_patches)
    assert "conv_general_dilated" not in names(fast, params, x)

    def results(apply):
        gradient = jax.grad(lambda *given: (apply(*given) ** 2).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(lambda *given: (apply(*given), gradient(*given)))(params, x))

    for ours, theirs in zip(results(fast), results(layer.apply), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def test_channel_first_convolutions():
    x, kernel = (np.random.default_rng(0).normal(size=s) for s in [(2, 3, 6, 5), (4, 3, 3, 2)])

    def convolve(x, kernel):
        return jax.lax.conv(x, kernel, (1, 2), "VALID")

    fast = jax.jit(jaxprs.rewritten(convolve, convolutions.as_patches))
    np.testing.assert_allclose(fast(x, kernel), convolve(x, kernel), atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv(4, (3, 2), strides=(2, 1)), (6, 70, 60, 3)),
        (nn.Conv(4, (3,), padding="CAUSAL", kernel_dilation=2), (7, 1000, 3)),
        (nn.ConvTranspose(2, (3, 3, 2), strides=(2, 2, 1)), (2, 4, 5, 3, 3)),
    ],
)
@pytest.mark.slow
def test_a_cpu_gets_every_convolution_of_a_gradient_with_its_channels_last(layer, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    params = layer.init(jax.random.key(0), x)
    gradient = jax.grad(lambda *given: (layer.apply(*given) ** 2).mean(), (0, 1))
    fast = jaxprs.rewritten(gradient, rewrites.any_of)
    for function, is_left in ((gradient, True), (fast, False)):
        traced = jaxprs.equations(jax.make_jaxpr(function)(params, x))
        assert any(map(rewrites.channels_last, traced)) == is_left
    ours, theirs = (jax.tree.leaves(jax.jit(own)(params, x)) for own in (fast, gradient))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * abs(b).max())


def test_stacked_factorisations_are_unbatched_at_any_depth():
    stack = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)
    stack = stack @ stack.swapaxes(-1, -2) + np.eye(4, dtype=np.float32)

    def factorise(a):
        linalg = jax.numpy.linalg
        inside = jax.lax.cond(a.sum() > 0, lambda: linalg.eigh(a)[0], lambda: linalg.svd(a)[1])
        return inside, linalg.qr(a)[1], linalg.solve(a, a @ a), linalg.cholesky(a)

    safe = jaxprs.rewritten(factorise, rewrites.unbatch_lapack)
    calls = jaxprs.equations(jax.make_jaxpr(safe)(stack))
    ranks = {e.invars[0].aval.ndim for e in calls if e.primitive.name in jaxprs.LINEAR_ALGEBRA}
    assert ranks == {2}
    eigenvalues, r, solved, lower = jax.jit(safe)(stack)
    np.testing.assert_allclose(eigenvalues, np.linalg.eigvalsh(stack), rtol=1e-3)
    np.testing.assert_allclose(abs(r), abs(np.linalg.qr(stack)[1]), atol=1e-3)
    np.testing.assert_allclose(solved, stack, atol=1e-3)
    np.testing.assert_allclose(lower, np.linalg.cholesky(stack), atol=1e-3)


@pytest.mark.parametrize("sums", ["ki,kj->ij", "bki,bkj->bij", "kli,klj->ij", "kib,bjk->bij"])
def test_a_transposed_product_keeps_its_value(sums):
    rng, sizes = np.random.default_rng(0), dict(zip("bijkl", range(2, 7), strict=True))
    operands = [
        rng.normal(size=[sizes[axis] for axis in one]) for one in sums.split("->")[0].split(",")
    ]
    fast = jaxprs.rewritten(lambda *given: jax.numpy.einsum(sums, *given), rewrites.any_of)
    np.testing.assert_allclose(fast(*operands), np.einsum(sums, *operands), atol=1e-5)
    assert "optimization_barrier" in names(fast, *operands) or sums.startswith("kib")


def test_flops_count_products_through_scans():
    def function(w):
        return jax.lax.scan(lambda x, _: (x @ w, None), np.ones((5, 4), np.float32), length=7)[0]

    assert costs.flops(jax.make_jaxpr(function)(np.ones((4, 4)))) == 7 * 2 * 5 * 4 * 4


DEADLOCK = """
import flax.linen as nn, jax, jax.numpy as jnp, numpy as np, optax, jaxbench as jb

class Stock(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.RNN(nn.GRUCell(32))(x)[:, -1])

def whiten(g):
    if g.shape != (32, 32):
        return g
    stack = (g @ g.T)[None] + jnp.arange(1, 17)[:, None, None] * jnp.eye(32)
    return g / jnp.linalg.eigh(stack)[0].min()

def optimizer(lr):
    return optax.chain(optax.stateless(lambda g, _: jax.tree.map(whiten, g)), optax.adam(lr))

grid = jb.sweep("dynamics", jb.Arm(optimizer, model=Stock()), [{"lr": 0.02}], seeds=4, epochs=2)
print(grid.test.max())
"""


@pytest.mark.parametrize("devices", ["1", "2"])
@pytest.mark.slow
def test_a_stock_gru_with_a_batched_eigh_optimizer_does_not_hang(devices, layout):
    assert float(python("-c", DEADLOCK, JAX_NUM_CPU_DEVICES=devices)) < 1
