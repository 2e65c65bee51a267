"""One module for each kind of provider, which translates its words into ours."""

from lastro.charges.adapters.base import Adapter
from lastro.charges.adapters.mercadopago import MercadoPago
from lastro.charges.adapters.stripe import Stripe

ADAPTERS: dict[str, type[Adapter]] = {"stripe": Stripe, "mercadopago": MercadoPago}
