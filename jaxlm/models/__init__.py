"""The two models: training them and predicting with them."""
