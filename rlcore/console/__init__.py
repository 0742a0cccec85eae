"""What a run says as it trains, in a terminal or a notebook."""
