"""Code that the gateway and the services share."""
