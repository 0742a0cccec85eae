"""What answers a model's turns: tools, environments and outside agents. Users' code runs in children."""
