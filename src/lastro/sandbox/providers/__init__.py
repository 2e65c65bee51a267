"""Simulators of Stripe and Mercado Pago."""
