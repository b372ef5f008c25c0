"""Training batches synthesised in torch, on any device, with no renderer and no stored image."""
