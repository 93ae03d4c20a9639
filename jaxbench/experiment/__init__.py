"""An experiment as a value, and the one way from that to its plan or its report."""
