"""`python -m jaxbench`."""

from jaxbench.cli import main

main()
