"""What a decoder's cost depends on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelShape:
    """Weights are those of matrix products, over all layers. Biases and norms are left out."""

    name: str
    shared_weights: float
    """Used for every token, the output head aside."""
    head_weights: float = 0
    embedding_weights: float = 0
    """Only looked up, so they cost no FLOPs. None of their own where the head is tied to them."""
    expert_weights: float = 0
    expert_share: float = 0
    """The fraction of the experts that one token goes to."""
    layers: int = 0
    attention_width: int = 0
    """Query heads × head size."""
    kv_width: int = 0
    sliding_layers: int = 0
    sliding_window: int = 0
    quantised: bool = False

    @property
    def parameters(self) -> float:
        return (
            self.shared_weights + self.head_weights + self.embedding_weights + self.expert_weights
        )
