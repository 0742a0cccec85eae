"""What other verifiers or weights would have made of a run's rollouts. Nothing is sampled or stored."""
