"""The public face of the social network."""
