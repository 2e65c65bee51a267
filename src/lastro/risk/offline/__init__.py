"""Work on past spends, away from any decision: training, evaluation and backtests."""
