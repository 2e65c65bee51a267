"""Anti-money-laundering: monitoring, alerts with their legal deadlines, dossiers and daily balances."""
