"""Which of a model's parameters are hidden layers, found by following them through its program.

Names and layouts differ between linen, NNX and Equinox, and an embedding has the same shape as a
dense layer. What a parameter is used for is the same in all of them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxbench.learners.learner import Problem
from jaxbench.models.base import Tree, Weights

Axes: TypeAlias = tuple[int, ...]


class Matrix(NamedTuple):
    """A parameter's axes that a layer reads and writes. Any other axis stacks several layers."""

    inputs: Axes
    outputs: Axes


class _Value(NamedTuple):
    """What is known of one array in the program.

    Attributes:
        parameters: If it is made of parameters alone: for each of those, by its position among the
            leaves, which of the parameter's axes each of the array's own axes holds.
        is_data: Whether it depends on the model's inputs.
        layers: The last layers that it has passed through.
    """

    parameters: Mapping[int, Sequence[Axes]] = {}
    is_data: bool = False
    layers: frozenset[int] = frozenset()


def _shape(variable: Any) -> tuple[int, ...]:
    """The shape of a variable in a traced program."""
    return tuple(variable.aval.shape)


def _reshaped(axes: Sequence[Axes], old: Sequence[int], new: Sequence[int]) -> list[Axes]:
    """Where a reshape puts a parameter's axes: each goes to the new axis in which it starts."""
    ends = list(itertools.accumulate(new, lambda a, b: a * b))
    placed: list[Axes] = [() for _ in new]
    for position, held in enumerate(axes if new else ()):
        start = math.prod(old[:position])
        target = next((k for k, end in enumerate(ends) if start < end), len(new) - 1)
        placed[target] += held
    return placed


def _moved(axes: Sequence[Axes], equation: core.JaxprEqn, old: Sequence[int]) -> Sequence[Axes]:
    """Where an operation on parameters alone puts their axes."""
    new = _shape(equation.outvars[0])
    if equation.primitive.name == "transpose":
        return [axes[k] for k in equation.params["permutation"]]
    if equation.primitive.name == "broadcast_in_dim":
        placed = dict(zip(equation.params["broadcast_dimensions"], axes, strict=True))
        return [placed.get(k, ()) for k in range(len(new))]
    keeps_axes = len(old) == len(new) and equation.primitive.name != "reshape"
    return axes if keeps_axes else _reshaped(axes, old, new)


def _roles(equation: core.JaxprEqn, side: int, rank: int) -> tuple[list[int], list[int]]:
    """The axes of one operand of a product that are summed over, and those that are written."""
    numbers = equation.params["dimension_numbers"]
    if equation.primitive.name == "conv_general_dilated":
        written, *read = numbers.rhs_spec
        return read, [written]
    summed = numbers[0][side]
    stacked = numbers[1][side]
    return list(summed), [k for k in range(rank) if k not in (*summed, *stacked)]


class _Follower:
    """Walks a program once, and notes how each parameter is used."""

    def __init__(self, inputs_are_tokens: bool) -> None:
        self.matrices: dict[int, Matrix] = {}
        self.embeddings: set[int] = set()
        self._inputs_are_tokens = inputs_are_tokens

    def _layer(self, equation: core.JaxprEqn, values: Sequence[_Value], side: int) -> _Value:
        weight = values[side]
        other = values[1 - side]
        for leaf, axes in weight.parameters.items():
            read, written = _roles(equation, side, len(axes))
            inputs = sum((axes[k] for k in read), ())
            self.matrices.setdefault(leaf, Matrix(inputs, sum((axes[k] for k in written), ())))
        if self._inputs_are_tokens and other.is_data and not other.layers:  # A one-hot lookup.
            self.embeddings.update(weight.parameters)
        return _Value(is_data=True, layers=frozenset(weight.parameters))

    def _nested(
        self, equation: core.JaxprEqn, inner: core.Jaxpr, values: Sequence[_Value]
    ) -> list[_Value]:
        """Follow the program inside a call, a branch or a loop. Its inputs are the last
        operands."""
        count = len(inner.invars)
        given = list(values[len(values) - count :]) if count <= len(values) else [_Value()] * count
        for k, (value, variable) in enumerate(zip(given, inner.invars, strict=True)):
            rank = len(_shape(variable))  # A scan takes the first axis off what it loops over.
            sliced = {leaf: axes[len(axes) - rank :] for leaf, axes in value.parameters.items()}
            given[k] = value._replace(parameters=sliced)
        results = self.follow(inner, given)
        if equation.primitive.name == "scan":
            return [value._replace(parameters={}) for value in results]
        return results

    def _results(self, equation: core.JaxprEqn, values: Sequence[_Value]) -> list[_Value]:
        name = equation.primitive.name
        count = len(equation.outvars)
        kinds = (core.Jaxpr, core.ClosedJaxpr)
        programs = [
            p for p in jax.tree.leaves(list(equation.params.values())) if isinstance(p, kinds)
        ]
        bodies = [p.jaxpr if isinstance(p, core.ClosedJaxpr) else p for p in programs]
        bodies = [body for body in bodies if len(body.outvars) == count]
        if bodies:
            return [self._nested(equation, body, values) for body in bodies][-1]
        is_weight = [bool(value.parameters) for value in values]
        if name in ("dot_general", "conv_general_dilated") and sum(is_weight) == 1:
            return [self._layer(equation, values, is_weight.index(True))]
        if name == "gather" and is_weight[0] and values[1].is_data:
            self.embeddings.update(values[0].parameters)
            return [_Value(is_data=True, layers=frozenset(values[0].parameters))]
        if any(value.is_data for value in values):
            layers = frozenset[int]().union(*(value.layers for value in values))
            return [_Value(is_data=True, layers=layers)] * count
        parameters = {
            leaf: _moved(axes, equation, _shape(variable))
            for value, variable in zip(values, equation.invars, strict=True)
            for leaf, axes in value.parameters.items()
        }
        return [_Value(parameters)] * count

    def follow(self, program: core.Jaxpr, given: Sequence[_Value]) -> list[_Value]:
        """What is known of the program's results, from what is known of its arguments."""
        known = dict(zip(program.invars, given, strict=True))

        def read(variable: core.Var | core.Literal) -> _Value:
            return _Value() if isinstance(variable, core.Literal) else known.get(variable, _Value())

        for equation in program.eqns:
            if equation.outvars:
                results = self._results(equation, list(map(read, equation.invars)))
                known.update(zip(equation.outvars, results, strict=True))
        return list(map(read, program.outvars))


def hidden_matrices(problem: Problem, weights: Weights) -> list[Matrix | None]:
    """For each leaf of the params, its axes if it is a hidden dense layer or convolution.

    Embeddings, the layers that give the outputs, and vectors such as biases get None.
    """
    leaves = jax.tree.leaves(weights.params)
    x = jax.tree.map(lambda rows: rows[:2], problem.validation[0])
    inputs = jax.tree.leaves(x)

    def predict(params: Tree, x: Tree) -> Tree:
        return problem.predict(weights._replace(params=params), x)

    given = [_Value({k: [(a,) for a in range(jnp.ndim(leaf))]}) for k, leaf in enumerate(leaves)]
    follower = _Follower(all(jnp.issubdtype(array.dtype, jnp.integer) for array in inputs))
    program = jax.make_jaxpr(predict)(weights.params, x).jaxpr
    outputs = follower.follow(program, given + [_Value(is_data=True)] * len(inputs))
    others = follower.embeddings.union(*(value.layers for value in outputs))
    matrices = {k: axes for k, axes in follower.matrices.items() if k not in others and all(axes)}
    return [matrices.get(k) for k in range(len(leaves))]
