"""From the members' scores to probabilities and lists: by the paper's routing, or by a soft blend."""

from tighnari_model.config import Config
from tighnari_model.decoders.base import Decoder
from tighnari_model.decoders.blended import Blended
from tighnari_model.decoders.routed import Routed


def decoder_type(config: Config) -> type[Decoder]:
    """The decoder that `decoding.rule` names."""
    return Blended if config.decoding.rule == "blend" else Routed
