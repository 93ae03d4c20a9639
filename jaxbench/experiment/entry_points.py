"""Making a public function of one that only describes an experiment."""

import dataclasses
import functools
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import ParamSpec, cast

from jaxbench.experiment import options, pipeline
from jaxbench.experiment.description import Description
from jaxbench.experiment.invocation import FROM_PYTHON, Command, Invocation
from jaxbench.report.report import Report

P = ParamSpec("P")


def described(function: Callable[..., Report], *arguments: object, **named: object) -> Description:
    """The experiment that calling an entry point with these arguments would carry out.

    The command line also passes `command`, for the report and the recipe.
    """
    command = cast(Command, named.pop("command", FROM_PYTHON))
    given = inspect.signature(function).bind(*arguments, **named).arguments
    description: Description = inspect.unwrap(function)(*arguments, **named)
    invocation = Invocation(function.__name__, given, command)
    return dataclasses.replace(description, command=command, invocation=invocation)


def entry_point(describe: Callable[P, Description]) -> Callable[P, Report]:
    """The function that carries out what `describe` gives.

    Its signature and its docstring have the shared options in place of `**options`.
    """

    @functools.wraps(describe)
    def function(*arguments: P.args, **named: P.kwargs) -> Report:
        return pipeline.carry_out(described(function, *arguments, **named))

    *particular, _ = inspect.signature(describe).parameters.values()
    signature = inspect.Signature([*particular, *options.parameters()], return_annotation=Report)
    vars(function)["__signature__"] = signature
    shared = textwrap.indent(options.documentation(), "    ")
    function.__doc__ = re.sub(r" *\*\*options:.*", lambda _: shared, inspect.getdoc(describe) or "")
    return function
