"""Our own small network: closed-form event integration and Lucas-Kanade, steered by a few convolutions."""
