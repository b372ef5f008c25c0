"""The training methods. Each model defines its network, its inputs and its losses."""
