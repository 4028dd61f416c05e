"""Hidden layers drawn by HMC, under an exact output layer."""
