"""The samplers that ONNX's own random operators are rewritten with."""

from .choice import multinomial
from .dropout import bernoulli, native_dropout
from .normal import randn_like
from .uniform import rand_like, uniform

__all__ = ["bernoulli", "multinomial", "native_dropout", "rand_like", "randn_like", "uniform"]
