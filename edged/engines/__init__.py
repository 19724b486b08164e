"""What runs a graph: the contract, the registry and one module or package per engine."""
