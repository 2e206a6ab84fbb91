"""The small convolutional networks, and layers that the detector shares with them."""
